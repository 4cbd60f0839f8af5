"""Models of one node with many optional inputs, each of which may be a weight or be fed."""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from rkpatch.testing import check_rule
from support import session


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def call(op, opset, tensors, weights=(), *, outputs=1, domain="", **attributes):
    """The model and its inputs. A tensor that is None is left out; `outputs` says how many, or which, to make."""
    given = {name: np.asarray(x) for name, x in tensors.items() if x is not None}
    given = {name: x.astype(np.float32) if x.dtype.kind == "f" else x for name, x in given.items()}
    fed = {name: x for name, x in given.items() if name not in weights}
    names = [name if name in given else "" for name in tensors]
    while not names[-1]:
        names.pop()
    results = [
        f"y{at}" if keep else "" for at, keep in enumerate([1] * outputs if isinstance(outputs, int) else outputs)
    ]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(op, names, results, domain=domain, **attributes)],
        op,
        [_declared(name, x) for name, x in fed.items()],
        [onnx.ValueInfoProto(name=name) for name in results if name],
        [onnx.numpy_helper.from_array(x, name) for name, x in given.items() if name in weights],
    )
    opsets = [onnx.helper.make_opsetid(*item) for item in ({domain: 1} | {"": opset}).items()]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)
    try:
        arrays = session(model).run(None, fed)
    except Exception:
        arrays = ReferenceEvaluator(model).run(None, fed)
    for output, array in zip(model.graph.output, arrays):
        output.CopyFrom(_declared(output.name, np.asarray(array)))
    return model, fed


def _declared(name, array):
    return onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def check_by_runtime(rule, model, inputs, opset=None):
    return check_rule(rule, model, inputs=inputs, opset=opset)


def check_by_reference(rule, model, inputs, opset=None):
    return check_rule(
        rule, model, inputs=inputs, opset=opset, expected=lambda **fed: ReferenceEvaluator(model).run(None, fed)
    )
