"""What changed between the versions of an operator, as far as the schemas say it only in prose."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from rkpatch.ir.nodes import Value

Arguments = dict[str, Any]  # by the schema's names: values, lists of values, or Python data


def python(value: Any) -> Any:
    """An argument as Python data. One that is computed declines the rule."""
    if isinstance(value, Value):
        return value.values.tolist()
    return value.tolist() if isinstance(value, np.ndarray) else value


def _shape(value: Any) -> tuple[Any, ...]:
    return value.known_shape or () if isinstance(value, Value) else np.shape(value)


def _known(value: Any) -> np.ndarray:
    """The elements of an argument, or none if it is computed."""
    return np.asarray([] if isinstance(value, Value) and not value.is_constant else python(value), float)


def starts_in_padding(shape: tuple[Any, ...], attrs: Mapping[str, Any]) -> bool:
    """Whether `ceil_mode` gives a pool a window past the data. Runtimes skip it; before opset 22, shapes count it."""
    sizes = shape[2:]
    if not attrs.get("ceil_mode") or not all(isinstance(size, int) for size in sizes):
        return False
    ones, pads = [1] * len(sizes), attrs.get("pads", [0] * 2 * len(sizes))
    windows = zip(attrs["kernel_shape"], attrs.get("dilations", ones), attrs.get("strides", ones))
    return any(
        -((dilation * (kernel - 1) + 1 - size - before - after) // stride) * stride >= size + before
        for size, before, after, (kernel, dilation, stride) in zip(sizes, pads, pads[len(sizes) :], windows)
    )


class NewForm(NamedTuple):
    """A form that some operators have only since an opset, although it can be written in older ones."""

    ops: str
    since: int
    words: str
    holds: Callable[[Arguments], Any]


def _has_float(*values: Any) -> bool:
    return any(isinstance(value, Value) and value.dtype.kind not in "iu" for value in values)


def _is_crossed(given: Arguments) -> bool:
    return _known(given.get("min", [])).max(initial=-np.inf) > _known(given.get("max", [])).min(initial=np.inf)


def _has_many_scales(given: Arguments) -> bool:
    return any(size != 1 for size in _shape(given.get("x_scale", given.get("y_scale"))))


COORDINATES = "coordinate_transformation_mode"
POOLS = "AveragePool LpPool MaxPool"
SCATTERS = "ScatterElements ScatterND"
NEW_FORMS = [
    NewForm("Max Mean Min Sum", 8, "broadcasting", lambda a: len(set(map(_shape, a["data_0"]))) > 1),
    NewForm("Gather OneHot", 11, "negative indices", lambda a: (_known(a["indices"]) < 0).any()),
    NewForm("Clip", 11, "min above max", _is_crossed),
    NewForm("DequantizeLinear QuantizeLinear", 13, "scale for each channel", _has_many_scales),
    NewForm(SCATTERS, 18, "reduction max or min", lambda a: a.get("reduction") in ("max", "min")),
    NewForm("Pad", 19, "mode wrap", lambda a: a.get("mode") == "wrap"),
    NewForm("Resize", 19, "half_pixel_symmetric", lambda a: a.get(COORDINATES) == "half_pixel_symmetric"),
    NewForm(POOLS, 22, "way to skip a last window in the padding", lambda a: starts_in_padding(_shape(a["X"]), a)),
    NewForm("Mod", 28, "floored remainder of floats", lambda a: not a.get("fmod") and _has_float(a["A"], a["B"])),
    NewForm("Gemm", 29, "input of a rank other than 2", lambda a: len(_shape(a["A"]) or (1, 1)) != 2),
    NewForm(SCATTERS, 29, "reduction mean", lambda a: a.get("reduction") == "mean"),
    NewForm("ScatterND", 29, "empty index tuples", lambda a: _shape(a["indices"])[-1:] == (0,)),
]
# Attribute values that an opset took away.
WITHDRAWN = {("Resize", COORDINATES, "tf_half_pixel_for_nn"): 13}
# Opsets at which an operator kept its signature and changed its meaning. Only a rule can cross these.
NEW_MEANING = {
    "Upsample": 7, "Scan": 9, "Resize": 11, "Softmax": 13, "LogSoftmax": 13, "Hardmax": 13, "RoiAlign": 16,
    "GridSample": 20, "GroupNormalization": 21, "HammingWindow": 29, "MeanVarianceNormalization": 29,
}  # fmt: skip
# Arguments that have no effect, although they are not at a default. An opset that lacks them can leave them out.
HAS_NO_EFFECT: dict[str, Callable[[Any, Arguments], Any]] = {
    "allowzero": lambda _, given: 0 not in python(given["shape"]),
    "axis": lambda _, given: given.keys() & {"x_scale", "y_scale"} and not _has_many_scales(given),
    "broadcast": lambda _, given: "axis" not in given,  # then the last axes are aligned, as in NumPy
    "consumed_inputs": lambda *_: True,
    "dilations": lambda value, _: set(python(value)) <= {1},
    "is_test": lambda *_: True,
    "noop_with_empty_axes": lambda _, given: np.size(python(given.get("axes", []))),
    "output_dtype": lambda _, given: "y_zero_point" in given,
    "output_sequence": lambda *_: True,
    "round_mode": lambda *_: True,  # these two concern types that came with them
    "saturate": lambda *_: True,
    "seed": lambda _, given: "data" in given and not python(given.get("training_mode")),
    "steps": lambda value, _: set(python(value)) <= {1},
    "training_mode": lambda value, _: not python(value),
}
NEGATIVE_AXES_SINCE = 11
