"""Install and remove plugins in the environment that rkpatch runs in, with uv."""

from __future__ import annotations

import contextlib
import importlib.metadata
import json
import re
import shlex
import subprocess
import sys
import tempfile
from importlib.metadata import Distribution
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import uv

from rkpatch import UsageError, suggest

SELF = "rkpatch"


def install(spec: str, editable: bool) -> list[dict[str, Any]]:
    """Returns what `rkpatch plugins` says of each plugin that the package has."""
    spec = _normal(spec)
    if editable and not Path(spec).is_dir():
        raise UsageError(f"--editable needs a folder, and {spec} is none. Leave it out.")
    # Naming rkpatch as it is keeps its own requirements in force, and any other package of that name out.
    itself = f"{SELF}=={importlib.metadata.version(SELF)}"
    before = _installed()
    _uv("install", itself, *(["--editable", spec] if editable else ["--", spec]))
    if (package := _package_of(spec)) is None:
        if added := sorted(_installed() - before):
            _uv("uninstall", *added)
        undone = f" Removed again: {', '.join(added)}." if added else ""
        raise UsageError(
            f"{spec} is no plugin: it has no entry point in the group {SELF}.{undone} "
            "Check the name; `rkpatch plugins new` writes a package that has one."
        )
    # This process may have imported an earlier version.
    listing = subprocess.run([sys.executable, "-P", "-m", SELF, "plugins", "--json"], capture_output=True)
    if listing.returncode:
        raise UsageError(
            f"{spec} ends Python when it is imported. Remove it: {shlex.join(_command('uninstall', package.name))}"
        )
    return [row for row in json.loads(listing.stdout) if row["origin"] == package.name]


def uninstall(spec: str) -> str:
    if (package := _package_of(_normal(spec)) or _package_of(spec)) is None:
        names = [entry.name for entry in importlib.metadata.entry_points(group=SELF)]
        if spec in (SELF, *names):
            raise UsageError(f"{spec} is a part of rkpatch. To leave a plugin out of a run, pass --skip {spec}.")
        raise UsageError(f"No plugin {spec} is installed{suggest(spec, names)}. See `rkpatch plugins`.")
    name = package.name
    _uv("uninstall", name)
    return name


def lasting_form(prefix: Path = Path(sys.prefix)) -> str:
    """The command that records today's plugins with the tool that manages this environment, if one does."""
    sources = [_source(package) for package in _packages()]
    if (prefix / "uv-receipt.toml").exists():
        itself = _source(importlib.metadata.distribution(SELF))
        return shlex.join(["uv", "tool", "install", itself, *(word for s in sources for word in ("--with", s))])
    if (record := prefix / "pipx_metadata.json").exists():
        names = {_canonical(package.name) for package in _packages()}
        if gone := [name for name in json.loads(record.read_text()).get("injected_packages", {}) if name not in names]:
            return shlex.join(["pipx", "uninject", prefix.name, *gone])
        return shlex.join(["pipx", "inject", "--force", prefix.name, *sources]) if sources else ""
    return ""


def _normal(spec: str) -> str:
    """A folder or file that is here is meant, and not a third-party package of its name."""
    path = Path(spec)
    with contextlib.suppress(RuntimeError):  # no such user
        path = path.expanduser()
    if path.suffix in (".py", ".onnxtxt", ".onnx"):
        raise UsageError(f"{spec} is a loose plugin. Pass it with --plugin, or make a package with `plugins new`.")
    if path.is_file() or any((path / name).is_file() for name in ("pyproject.toml", "setup.py")):
        return str(path.resolve())
    if re.match(r"[./~]", spec):
        raise UsageError(f"There is no package at {spec}. Give a folder with a pyproject.toml, or a wheel.")
    spec = re.sub(r"^(git@[^:]+):", r"ssh://\1/", spec)
    is_archive = urlsplit(spec).path.endswith((".whl", ".zip", ".gz"))
    return f"git+{spec}" if re.match(r"(https?|ssh|git|file)://", spec) and not is_archive else spec


def _installed() -> set[str]:
    importlib.invalidate_caches()
    return {_canonical(found.name) for found in importlib.metadata.distributions(path=list(sys.path)) if found.name}


def _packages() -> list[Distribution]:
    found = importlib.metadata.distributions(path=list(sys.path))
    plugins = {package.name: package for package in found if package.entry_points.select(group=SELF)}
    return [package for name, package in sorted(plugins.items()) if name != SELF]


def _package_of(spec: str) -> Distribution | None:
    name = _canonical(re.split(r"[\s\[<>=!~;@]", spec)[0]) if not re.match(r"/|[\w+]+:", spec) else ""
    for package in _packages():
        names = {package.name, *(entry.name for entry in package.entry_points.select(group=SELF))}
        if name in map(_canonical, names) or _bare(spec) == _bare(_source(package)):
            return package
    return None


def _source(package: Distribution) -> str:
    """What to type to install a package again."""
    if not (record := json.loads(package.read_text("direct_url.json") or "{}")):
        return package.name
    if vcs := record.get("vcs_info"):
        revision = f"@{vcs['requested_revision']}" if "requested_revision" in vcs else ""
        folder = f"#subdirectory={record['subdirectory']}" if "subdirectory" in record else ""
        return f"{vcs['vcs']}+{record['url']}{revision}{folder}"
    return url2pathname(urlsplit(record["url"]).path) if record["url"].startswith("file:") else record["url"]


def _bare(source: str) -> str:
    """A path or URL without its credentials, revision and `.git`."""
    return re.sub(r"(?<=//)[^/@]*@|(\.git)?/?(@[^#]*)?(?=#|$)", "", source)


def _canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name.lower())


def _command(verb: str, *arguments: str) -> list[str]:
    return [uv.find_uv_bin(), "pip", verb, "--python", sys.executable, *arguments]


def _uv(verb: str, *arguments: str) -> None:
    with tempfile.TemporaryDirectory() as elsewhere:  # uv would take settings from the working directory
        ended = subprocess.run(_command(verb, *arguments), cwd=elsewhere, capture_output=True, text=True)
    if ended.returncode:
        raise UsageError(f"Could not {verb} {arguments[-1]}. uv says:\n{ended.stderr.strip()[-1500:]}")
