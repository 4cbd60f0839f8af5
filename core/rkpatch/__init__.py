"""Make an ONNX model fit an NPU. `rkpatch.public` lists the core's names; they are imported when one is first used."""

import importlib
import importlib.metadata
import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rkpatch import terminal as terminal
    from rkpatch.public import *  # noqa: F403

_EXPORTS = "rkpatch.exports"  # the entry points through which a plugin adds names to this module


def __getattr__(name: str) -> Any:
    """A module, a name of the core, a name that a plugin exports, or a command such as `rkpatch.build`."""
    if name == "__all__":
        return __dir__()
    if name.startswith("_") or not name.isidentifier():
        raise AttributeError(name)
    if importlib.util.find_spec(f"rkpatch.{name}"):
        return importlib.import_module(f"rkpatch.{name}")
    public = importlib.import_module("rkpatch.public")
    if hasattr(public, name):
        return globals().setdefault(name, getattr(public, name))
    for entry in importlib.metadata.entry_points(group=_EXPORTS, name=name):
        return globals().setdefault(name, entry.load())
    return public.Registry.current().function(name)


def __dir__() -> list[str]:
    core = [name for name in vars(importlib.import_module("rkpatch.public")) if not name.startswith("_")]
    return [*core, "terminal", *importlib.metadata.entry_points(group=_EXPORTS).names]
