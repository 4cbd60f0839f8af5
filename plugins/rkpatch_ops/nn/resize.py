"""Resize and Upsample. Every mode is linear in the input, one axis at a time."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from rkpatch import Builder, Node, Value, require, rule
from rkpatch_ops.helpers.indexing import pick
from rkpatch_ops.helpers.infinities import require_finite
from rkpatch_ops.helpers.layout import on_axis, reshape, resized

MAX_MATRIX = 1 << 20  # weights for one axis
MAX_TAPS = 64
TIE = 1e-6  # how near to the middle between two pixels counts as the middle
COORDINATES = "coordinate_transformation_mode"


class Axis(NamedTuple):
    """How one axis is resized. `start` and `end` are its region of interest."""

    number: int
    size: int
    length: int
    scale: np.float32
    start: np.float32
    end: np.float32


class Taps(NamedTuple):
    """y[i] = sum(x[indices[i]] * weights[i]) along one axis."""

    axis: int
    indices: np.ndarray
    weights: np.ndarray


@rule("Upsample", "Resize")
def resize_before_11(op: Builder, node: Node) -> Value | None:
    """The older Resize, or Upsample, where their asymmetric coordinates sample at the same places."""
    if not 7 <= op.opset < 11 or not op.needs_respelling(node):
        return None
    mode, scales = node.arg("mode").removeprefix("bi"), node.arg("scales")
    is_plain = node.arg(COORDINATES, "asymmetric") == "asymmetric" and not node.arg("axes")
    is_plain &= mode == "linear" or (mode == "nearest" and node.arg("nearest_mode", "floor") == "floor")
    if not (is_plain and scales and min(scales) >= 1):  # then it depends on the sizes
        axes = _axes(node)
        require(mode != "cubic" and all(_is_classic(node, axis) for axis in axes), "it samples at other coordinates")
        scales = [axis.scale for axis in axes]
    require(op.opset == 10 or min(scales) >= 1, "Upsample cannot shrink")
    return op.at(op.opset).call("Resize" if op.opset == 10 else "Upsample", node.inputs[0], scales=scales, mode=mode)


def _is_classic(node: Node, axis: Axis) -> bool:
    """Whether the operators before opset 11 give the same at this scale."""
    places = np.arange(axis.length, dtype=np.float32) / axis.scale
    if node.arg("mode") == "nearest":
        places = np.ceil(places) if axis.scale < 1 else np.floor(places)
    taps = _taps(node, axis)
    is_same = np.allclose((taps.indices * taps.weights).sum(1), places.clip(0, axis.size - 1), 0, 1e-4)
    is_plain = not node.arg("antialias") and node.arg(COORDINATES) != "tf_crop_and_resize"
    return is_plain and is_same and int(axis.scale * np.float32(axis.size)) == axis.length


@rule("Resize")
def resize_every_axis(op: Builder, node: Node) -> Value | None:
    """The same Resize, with a scale or a size for every axis, and no `axes` or `keep_aspect_ratio_policy`."""
    if not node.arg("axes") and node.arg("keep_aspect_ratio_policy", "stretch") == "stretch":
        return None
    axes = _axes(node)
    if all(axis.scale == np.float32(axis.length / axis.size) for axis in axes):
        target = {"sizes": node.output.shape}
    else:
        require(not node.arg("sizes"), "its sizes are rounded, so the scale cannot be computed from them")
        target = {"scales": tuple(axis.scale for axis in axes)}  # type: ignore[misc]
    roi = [axis.start for axis in axes] + [axis.end for axis in axes] if _crops(node) else None
    attrs = node.attrs | {"axes": None, "keep_aspect_ratio_policy": None}
    return op.Resize(node.inputs[0], roi, **target, **attrs)


@rule("Resize", "Upsample")
def resize_as_products(op: Builder, node: Node) -> Value:
    """Along each axis, a product with the matrix of the interpolation's weights."""
    y = node.inputs[0]
    require(y.dtype.kind == "f", f"weights cannot be {y.dtype}")
    require_finite(node, y)
    for axis, indices, weights in _changes(node):
        length, size = len(indices), y.shape[axis]
        require(length * size <= MAX_MATRIX, f"a matrix would have more than {MAX_MATRIX:,} weights")
        matrix = np.zeros((length, size))
        np.add.at(matrix, (np.arange(length)[:, None], indices), weights)
        y = _product(op, y, axis, matrix)
    return _extrapolated(node, y)


def _product(op: Builder, x: Value, axis: int, matrix: np.ndarray) -> Value:
    is_last = axis == x.rank - 1
    kept = x.shape[-2:] if is_last else (x.shape[axis], math.prod(x.shape[axis + 1 :]))
    outer = x.shape[: axis - 1 if is_last else axis] if x.rank > 1 else ()
    table = reshape(op, x, [*(outer if len(outer) <= 2 else (outer[0], math.prod(outer[1:]))), *kept])
    return reshape(op, table @ matrix.T if is_last else matrix @ table, resized(x, axis, len(matrix)))


@rule("Resize", "Upsample")
def resize_by_taps(op: Builder, node: Node) -> Value:
    """Along each axis, pick the neighbours of every new position, and add them up by their weights."""
    y = node.inputs[0]
    require(y.dtype.kind == "f" or node.arg("mode") == "nearest", f"weights cannot be {y.dtype}")
    for axis, indices, weights in _changes(node):
        require(indices.shape[1] <= MAX_TAPS, f"a position has more than {MAX_TAPS} neighbours")
        if (weights == 1).all():
            y = pick(op, y, indices, axis)
        else:
            taps = zip(indices.T, weights.T)
            y = functools.reduce(op.Add, [pick(op, y, i, axis) * on_axis(weight, axis, y.rank) for i, weight in taps])
    return _extrapolated(node, y)


def _crops(node: Node) -> bool:
    return node.arg(COORDINATES) == "tf_crop_and_resize"


def _is_outside(node: Node, axis: Axis) -> np.ndarray:
    """The positions at which a region of interest has left the input. They weigh nothing."""
    places = _places(node, axis)
    return _crops(node) & ((places < 0) | (places > axis.size - 1))


def _extrapolated(node: Node, y: Value) -> Value:
    masks = [on_axis(mask, axis.number, y.rank) for axis in _axes(node) if (mask := _is_outside(node, axis)).any()]
    if not masks or not (filler := node.arg("extrapolation_value")):
        return y
    return y + np.array(functools.reduce(np.logical_or, masks) * filler, ndmin=y.rank)


def _axes(node: Node) -> list[Axis]:
    """All is in float32, as in the runtimes: it decides which neighbour is nearest at a tie."""
    shape, lengths = node.inputs[0].shape, node.output.shape
    require(node.opset >= 7 and node.output.size, "it is empty, or older than opset 7")
    named = list(node.arg("axes", range(len(shape))))
    scales, roi = np.ones(len(shape), np.float32), np.array([[0], [1]], np.float32).repeat(len(shape), 1)
    if node.arg("scales"):
        scales[named] = node.arg("scales")
    else:
        ratios = np.divide(node.arg("sizes"), np.take(shape, named))
        policy = {"not_larger": np.min, "not_smaller": np.max}.get(node.arg("keep_aspect_ratio_policy"))
        scales[named] = policy(ratios) if policy else ratios
    if _crops(node):
        roi[:, named] = np.reshape(node.arg("roi"), (2, -1))
    return [Axis(number, *row) for number, row in enumerate(zip(shape, lengths, scales, *roi))]


def _changes(node: Node) -> list[Taps]:
    """The axes that change, those that shrink first."""
    axes = sorted(_axes(node), key=lambda axis: axis.scale)
    if not _crops(node) and (node.arg("antialias") or node.inputs[0].shape == node.output.shape):
        axes = [axis for axis in axes if axis.length != axis.size]  # ONNX Runtime copies these, whatever the scale
    return [_taps(node, axis) for axis in axes if (axis.scale, axis.start, axis.end) != (1, 0, 1)]


def _places(node: Node, axis: Axis) -> np.ndarray:
    """Where in the input each position of the output lies."""
    _, size, length, scale, start, end = axis
    i = np.arange(length, dtype=np.float32)
    match node.arg(COORDINATES, "asymmetric"):
        case "asymmetric":
            return i / scale
        case "align_corners":
            return i * (size - 1) / max(length - 1, 1)
        case "tf_half_pixel_for_nn":
            return (i + 0.5) / scale
        case "tf_crop_and_resize" if length == 1:
            return i + (start + end) * (size - 1) / 2
        case "tf_crop_and_resize":
            return start * (size - 1) + i * (end - start) * (size - 1) / (length - 1)
        case "half_pixel_symmetric":
            offset = size / 2 * (1 - length / (scale * size))
            return (offset + (i.astype(float) + 0.5) / scale - 0.5).astype(np.float32)
        case "pytorch_half_pixel" if length == 1:
            return i
        case _:
            return (i + 0.5) / scale - 0.5


def _rounding(node: Node, scale: float) -> str:
    return node.arg("nearest_mode", "ceil" if scale < 1 else "floor")


def _taps(node: Node, axis: Axis) -> Taps:
    places, mode = _places(node, axis).astype(np.float64)[:, None], node.arg("mode")
    inside = ~_is_outside(node, axis)[:, None]
    if mode == "nearest":
        nearest = {
            "floor": np.floor(places),
            "ceil": np.ceil(places),
            "round_prefer_floor": np.ceil(places - 0.5 - TIE),
            "round_prefer_ceil": np.floor(places + 0.5 + TIE),
        }[_rounding(node, float(axis.scale))]
        return Taps(axis.number, nearest.clip(0, axis.size - 1).astype(int), inside.astype(float))
    squeeze = min(float(axis.scale), 1) if node.arg("antialias") else 1
    radius = math.ceil((2 if mode == "cubic" else 1) / squeeze)
    indices = np.floor(places).astype(int) + np.arange(1 - radius, 1 + radius)
    distance = np.abs(indices - places) * squeeze
    weights = _cubic(distance, node.arg("cubic_coeff_a")) if mode == "cubic" else np.maximum(1 - distance, 0)
    if node.arg("exclude_outside"):
        weights *= (indices >= 0) & (indices < axis.size)
    total = weights.sum(1, keepdims=True)
    return Taps(axis.number, indices.clip(0, axis.size - 1), inside * weights / np.where(total == 0, 1, total))


def _cubic(t: np.ndarray, a: float) -> np.ndarray:
    """Keys' kernel at a distance t."""
    return np.select([t <= 1, t < 2], [((a + 2) * t - (a + 3)) * t * t + 1, a * (((t - 5) * t + 8) * t - 4)])
