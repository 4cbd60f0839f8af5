import sys
from pathlib import Path

from rkpatch.cli.main import main

if not sys.flags.safe_path and Path(sys.path[0]) == Path.cwd():
    del sys.path[0]  # `python -m` puts it there, and a package's metadata in it would count as a plugin
main()
