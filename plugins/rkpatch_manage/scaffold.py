"""Write a new plugin from the template."""

from __future__ import annotations

import re
from pathlib import Path
from string import Template

import rkpatch
from rkpatch import Registry, UsageError

TEMPLATES = Path(__file__).with_name("template")


def write_package(folder: Path) -> Path:
    """Returns the module that holds the rule."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_.][A-Za-z0-9]+)*", folder.name):
        raise UsageError(f"{folder.name} cannot name a package. Use letters, digits and dashes, such as my-ops.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} is already there. Choose another name.")
    name = re.sub(r"[-_.]", "_", folder.name.lower()).removeprefix("rkpatch_")
    if name in ("rkpatch", *(plugin.name for plugin in Registry.current().plugins if plugin.is_bundled)):
        raise UsageError(f"rkpatch has a plugin called {name} already. Choose another name.")
    module = f"rkpatch_{name}"
    words = {"name": name, "module": module, "package": module.replace("_", "-"), "api": rkpatch.API_VERSION}
    words["rule"] = f"softsign_by_{name}"
    places = {"module": f"{module}/__init__.py", "test": f"tests/test_{name}.py", "pyproject": "pyproject.toml"}
    for template, place in (places | {"readme": "README.md"}).items():
        with rkpatch.atomic_write(folder / place) as file:
            file.write(Template((TEMPLATES / f"{template}.txt").read_text()).substitute(words).encode())
    return folder / places["module"]
