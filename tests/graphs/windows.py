"""Models of one node, and the attributes of a sliding window, for the tests of spatial operators."""

import numpy as np
import onnx
from hypothesis import strategies as st

import rkpatch
from rkpatch.testing import make_model
from support import dims


def single(op, *operands, opset=19, outputs="y", **attrs):
    """An operand is an input if it is a list (a float shape) or a type's text, left out if None, or else a weight."""
    named = {
        f"x{index}": f"float{dims(item)}" if isinstance(item, list) else item for index, item in enumerate(operands)
    }
    inputs = {name: kind for name, kind in named.items() if isinstance(kind, str)}
    weights = {name: item for name, item in named.items() if name not in inputs and item is not None}
    declared = ", ".join(f"{kind} {name}" for name, kind in inputs.items())
    model = make_model(f"({declared}) => ({outputs}) {{ {outputs} = {op}(x0) }}", opset, **weights)
    (node,) = model.graph.node
    node.input[:] = ["" if item is None else name for name, item in named.items()]
    node.attribute.extend(onnx.helper.make_attribute(name, value) for name, value in attrs.items() if value is not None)
    graph = rkpatch.to_graph(model)
    rkpatch.infer(graph.nodes[0])
    return rkpatch.to_model(graph)


@st.composite
def sliding_windows(draw, kernel=4, stride=3, dilation=3, ranks=(1, 2)):
    """The sizes of some spatial axes, and a window that fits them."""
    rank = draw(st.sampled_from(ranks))
    kernels, strides, dilations = (
        [draw(st.integers(1, top)) for _ in range(rank)] for top in (kernel, stride, dilation)
    )
    pads = [draw(st.integers(0, taps - 1)) for taps in kernels * 2]
    sizes = ((np.array(kernels) - 1) * dilations + [draw(st.integers(1, 2 * step + 1)) for step in strides]).tolist()
    return sizes, {"kernel_shape": kernels, "strides": strides, "dilations": dilations, "pads": pads}
