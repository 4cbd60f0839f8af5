import importlib.metadata
import sys
from pathlib import Path

if not sys.flags.safe_path and Path(sys.path[0]) == Path.cwd():
    del sys.path[0]  # `python -m` puts it there, and a package's metadata in it would count as a plugin
importlib.metadata.distribution("rkpatch").entry_points.select(group="console_scripts")["rkpatch"].load()()
