"""`rkpatch.Session`: the result of `apply` in ONNX Runtime, and that of `build` in the vendor's simulator."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from rkpatch import PathLike, Registry, UsageError
from rkpatch_build import Simulator, all_backends
from rkpatch_run import stored
from rkpatch_run.portable.runner import RunError, Runner, onnx_runtime


class Session(Runner):
    """Runs what `apply` or `build` wrote to `path`, with the tensors of the model that they were given.

    A compiled model is compiled again from its source folder at the first run, and then stays in the vendor's
    simulator until `close`, or the end of a `with` block. Raises `UsageError` for bad files or inputs.
    """

    def __init__(self, path: PathLike) -> None:
        self._registry, path = Registry.current(), Path(path)
        if not path.name:
            raise UsageError(f"{path} is a folder. Name the file that `apply` or `build` wrote.")
        try:
            with _as_usage_error():
                super().__init__(path.with_suffix("") if path.suffix == ".kit" else path)
        except (KeyError, IndexError, TypeError, AttributeError, ValueError) as error:
            raise UsageError(f"The manifest of {path} is damaged: {error!r}. Make the model again.") from error

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """The outputs by name, for the inputs by name. Arrays are as a dataset has them, before mean and std."""
        if not isinstance(feeds, Mapping):
            raise UsageError(f"Pass the inputs by name, as in run({{{self.inputs[0]['name']!r}: array}}).")
        with _as_usage_error():
            return super().run(feeds)

    def open(self, file: Path) -> tuple[Mapping[str, Any], Any]:
        if (kit := stored.beside(file, ".kit")).is_dir() and not _is_newer(file, kit):
            return stored.kit_manifest(kit), OnnxRuntime(kit / "model.onnx")
        if self._is_compiled(file):
            manifest = stored.built_manifest(file)
            return manifest, Simulator(stored.beside(file, ".source"), manifest, self._registry)
        return stored.onnx_manifest(file), OnnxRuntime(file)

    def _is_compiled(self, file: Path) -> bool:
        suffixes = {backend.suffix for backend in all_backends(self._registry).values()}
        has_manifest = stored.beside(file, ".json").is_file() and file.suffix.lower() != ".onnx"
        return file.is_file() and (has_manifest or file.suffix.lower() in suffixes)


class OnnxRuntime:
    def __init__(self, file: Path) -> None:
        self._file = file

    @cached_property
    def _session(self) -> Any:
        return onnx_runtime(self._file)

    def __call__(self, inputs: list[np.ndarray]) -> list[Any]:
        names = (value.name for value in self._session.get_inputs())
        return list(self._session.run(None, dict(zip(names, inputs))))

    def close(self) -> None:
        vars(self).pop("_session", None)


def _is_newer(file: Path, kit: Path) -> bool:
    """Both may be left from builds for different chips."""
    return stored.beside(file, ".json").exists() and file.exists() and file.stat().st_mtime > kit.stat().st_mtime


@contextlib.contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except RunError as error:
        raise UsageError(str(error)) from None
    except Exception as error:
        if not type(error).__module__.startswith("onnxruntime"):  # its errors have no base class of their own
            raise
        raise UsageError(f"ONNX Runtime cannot run the model: {error} Check the inputs and the opset.") from error
