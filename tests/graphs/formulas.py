"""Check a rule on a few lines of ONNX text, with arrays for inputs."""

import re

import numpy as np
import onnx
from hypothesis import strategies as st

from rkpatch.testing import check_declines, check_rule, make_model
from support import dims

SHAPES = st.lists(st.integers(1, 5), min_size=1, max_size=5).map(tuple)


def noise(*shape, low=-3.0, high=3.0, seed=0):
    return np.random.default_rng(seed).uniform(low, high, shape).astype(np.float32)


def some_axes(shape):
    """Distinct axes of a shape, in any order, counted from either end."""
    axes = st.integers(-len(shape), len(shape) - 1)
    return st.lists(axes, min_size=1, max_size=len(shape), unique_by=lambda axis: axis % len(shape))


def formula(body, opset, tensors):
    """The outputs are y, y1, ...; tensors with capital names are weights, and the others are inputs."""
    body = body if " = " in body else f"y = {body}"
    inputs = {name: np.asarray(value) for name, value in tensors.items() if name.islower()}
    outputs = ", ".join(dict.fromkeys(re.findall(r"\by\d?\b", body)))
    model = make_model(f"() => ({outputs}) {{ {body} }}", opset, **{k: v for k, v in tensors.items() if k.isupper()})
    for name, array in inputs.items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, array.shape))
    return onnx.shape_inference.infer_shapes(model), inputs


def inferred(shape, body, **weights):
    """A model with one float input, whose output gets its shape by inference."""
    return onnx.shape_inference.infer_shapes(make_model(f"(float{dims(shape)} x) => (y) {{ {body} }}", **weights))


def holds(rule, body, expected=None, *, opset=19, to=None, **tensors):
    """Returns the operators of the result, whose opset is `to`."""
    model, inputs = formula(body, opset, tensors)
    wanted = None if expected is None else lambda **_: expected
    return [node.op_type for node in check_rule(rule, model, opset=to, inputs=inputs, expected=wanted).graph.node]


def declines(rule, body, because="", *, opset=19, **tensors):
    check_declines(rule, formula(body, opset, tensors)[0], because)
