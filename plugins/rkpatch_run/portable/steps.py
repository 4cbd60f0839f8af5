"""The steps for the changes that the bundled passes make. A board's file gets only those that its model needs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rkpatch_run.portable.runner import RunError, Step, normalize, onnx_runtime


@dataclass
class Cast(Step):
    """Gives outputs their types back."""

    dtypes: dict[str, str]

    def run(self, tensors: dict[str, Any], inner: Callable[..., dict[str, Any]]) -> dict[str, Any]:
        results = inner(tensors)
        return {**results, **{name: results[name].astype(dtype) for name, dtype in self.dtypes.items()}}


@dataclass
class Join(Step):
    """Puts a split output together."""

    output: str
    parts: list[str]
    axis: int

    def run(self, tensors: dict[str, Any], inner: Callable[..., dict[str, Any]]) -> dict[str, Any]:
        results = inner(tensors)
        return {**results, self.output: np.concatenate([results[part] for part in self.parts], self.axis)}


@dataclass
class HostParts(Step):
    """Runs the parts before and after the NPU's in ONNX Runtime."""

    before: str | None  # the suffix of its file
    after: str | None
    pictures: dict[str, Any]  # the mean and the std of the model's inputs
    handed_over: dict[str, list[int]]  # the shapes that the NPU's part takes; empty if it takes raw pixels
    digests: dict[str, str]  # by suffix; each file has its own in its metadata

    def __post_init__(self) -> None:
        self._sessions: dict[str, Any] = {}

    def run(self, tensors: dict[str, Any], inner: Callable[..., dict[str, Any]]) -> dict[str, Any]:
        known = {name: normalize(array, self.pictures.get(name, {})) for name, array in tensors.items()}
        known.update(self._run_part(self.before, known))
        for name, shape in self.handed_over.items():
            if any(size not in (None, has) for size, has in zip(shape, known[name].shape)):
                raise RunError(
                    f"These inputs give {name!r} the shape {list(known[name].shape)}, and the NPU's part takes {shape}."
                )
        known.update(inner({name: known[name] for name in self.handed_over} or tensors))
        return {**known, **self._run_part(self.after, known)}

    def _run_part(self, suffix: str | None, known: dict[str, Any]) -> dict[str, Any]:
        if suffix is None:
            return {}
        if suffix not in self._sessions:
            file = self.path.with_name(self.path.stem + suffix)
            if not file.is_file():
                raise RunError(f"{file} is missing. It is a part of the model, so keep it beside {self.path.name}.")
            session = onnx_runtime(file)
            if session.get_modelmeta().custom_metadata_map.get("rkpatch_part") != self.digests.get(suffix):
                raise RunError(f"{file} is a part of another model. Make {self.path.name} again, under another stem.")
            self._sessions[suffix] = session
        session, floats = (
            self._sessions[suffix],
            {"tensor(float)": "f4", "tensor(float16)": "f2", "tensor(double)": "f8"},
        )
        feeds = {x.name: np.asarray(known[x.name], floats.get(x.type)) for x in session.get_inputs()}
        return dict(zip((y.name for y in session.get_outputs()), session.run(None, feeds)))
