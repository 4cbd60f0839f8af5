"""Run a model as an NPU does in float16, with none of rkpatch's code."""

import numpy as np
import onnx

from support import session


def error_in_float16(original, patched, feeds):
    """The largest error, as a share of the largest output, if every float tensor of `patched` is rounded."""
    got, wanted = session(_rounded(patched), optimize=False).run(None, feeds), session(original).run(None, feeds)
    errors = (np.abs(a.astype(float) - b).max() / np.abs(b).max() for a, b in zip(got, wanted, strict=True))
    return max(np.nan_to_num(error, nan=np.inf) for error in errors)


def _rounded(model):
    model = onnx.shape_inference.infer_shapes(model)
    graph, single, half = model.graph, onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16
    floats = {v.name for v in (*graph.input, *graph.value_info) if v.type.tensor_type.elem_type == single}
    floats |= {weight.name for weight in graph.initializer if weight.data_type == single}
    nodes = []
    for node in graph.node:
        for index, name in enumerate(node.input):
            if name in floats:
                node.input[index] = rounded = f"rounded_{len(nodes)}"
                nodes.append(onnx.helper.make_node("Cast", [name], [f"{rounded}_half"], to=half))
                nodes.append(onnx.helper.make_node("Cast", [f"{rounded}_half"], [rounded], to=single))
        nodes.append(node)
    body = onnx.helper.make_graph(nodes, "rounded", graph.input, graph.output, graph.initializer)
    return onnx.helper.make_model(body, opset_imports=model.opset_import, ir_version=model.ir_version)


def save_samples(folder, samples):
    folder.mkdir(exist_ok=True)
    for index, sample in enumerate(samples):
        np.savez(folder / f"{index:03}.npz", **sample)
    return folder
