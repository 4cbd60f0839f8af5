"""Make an ONNX model fit an NPU. `rkpatch.public` lists the names; each is imported when it is first used."""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rkpatch import terminal as terminal
    from rkpatch.public import *  # noqa: F403


def __getattr__(name: str) -> Any:
    """A name of the core, a module, or what a plugin offers, such as `rkpatch.build`."""
    if not name.isidentifier() or (name.startswith("_") and name != "__all__"):
        raise AttributeError(name)
    if importlib.util.find_spec(f"rkpatch.{name}"):
        return importlib.import_module(f"rkpatch.{name}")
    public = importlib.import_module("rkpatch.public")
    if name in ("__all__", *public.__all__):
        return globals().setdefault(name, getattr(public, name))
    return public.Registry.current().function(name)


def __dir__() -> list[str]:
    return list(__getattr__("__all__"))
