"""Scripts that are written for onnx-graphsurgeon alone, run as passes."""

import re
import sys
import textwrap

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import pytest

import rkpatch
from rkpatch.ir.tensors import Stored
from rkpatch.testing import make_model
from support import ROOT, assert_same_values, ops_of

PLUGIN = """
import numpy as np
import onnx
import onnx_graphsurgeon as gs
import rkpatch

{script}

@rkpatch.graph_pass(rkpatch.Stage.{stage})
def surgery(job):
    {call}

@rkpatch.hookimpl
def rkpatch_passes():
    return [surgery]
"""
MIN_MAX = "(float[1,4] x) => (float[1,4] y) { a = Tanh(x)  b = Min(a, high)  y = Max(b, low) }"
MIN_MAX = make_model(MIN_MAX, 13, high=0.5, low=-0.25)
TO_CLIP = """
@gs.Graph.register()
def replace_with_clip(self, inputs, outputs):
    for tensor in inputs:
        tensor.outputs.clear()
    for tensor in outputs:
        tensor.inputs.clear()
    return self.layer(op="Clip", inputs=inputs, outputs=outputs)

def script(graph):
    tensors = graph.tensors()
    if "b" in tensors:
        graph.replace_with_clip([tensors["a"], tensors["low"], tensors["high"]], [tensors["y"]])
    return graph.cleanup().toposort()
"""


@pytest.fixture
def patch(tmp_path):
    """Patch a model with a script as a pass. Returns the report and the patched model."""

    def run(model, script, stage="SIMPLIFY", call="return script(job.graph)", **options):
        path = tmp_path / "surgery.py"
        path.write_text(PLUGIN.format(script=textwrap.dedent(script), stage=stage, call=call))
        report = rkpatch.apply(model, **{"target": "onnx", "plugin": [path]} | options)
        return report, report.to_onnx()

    return run


@pytest.fixture
def verified(patch):
    """As `patch`, for a script that must be kept. Returns the patched model."""

    def run(model, script, **options):
        report, patched = patch(model, script, **options)
        assert (report.dropped, report.verification.status) == ([], "passed")
        onnx.checker.check_model(patched, full_check=True)
        assert_same_values(model, patched)
        return patched

    return run


@pytest.mark.parametrize("stage", ["INTERFACE", "SIMPLIFY", "FINISH", "LAST"])
def test_a_registered_function_replaces_nodes(verified, stage):
    assert ops_of(verified(MIN_MAX, TO_CLIP, stage=stage)) == ["Tanh", "Clip"]


@pytest.mark.parametrize(
    "call",
    [
        "script(job.graph)",
        "job.graph = script(job.graph)",
        "job.graph = script(job.graph.copy())",
        "job.graph = script(gs.import_onnx(onnx.shape_inference.infer_shapes(gs.export_onnx(job.graph))))",
    ],
)
def test_ways_to_hand_back_the_graph(verified, call):
    assert ops_of(verified(MIN_MAX, TO_CLIP, call=call)) == ["Tanh", "Clip"]


def test_a_change_to_a_copy_does_not_reach_the_graph(verified):
    assert ops_of(verified(MIN_MAX, TO_CLIP, call="script(job.graph.copy())")) == ["Tanh", "Min", "Max"]


def test_new_nodes_get_names_types_and_shapes(verified):
    script = """
    def script(graph):
        node = next(node for node in graph.nodes if node.op == "Sub")
        assert node.i().op == "Tanh" and node.i().o() is node
        negated, half = gs.Variable("negated"), gs.Constant("c", np.array(-0.5, np.float32))
        graph.nodes.append(gs.Node("Mul", inputs=[node.inputs[1], half], outputs=[negated]))
        (cast,) = graph.layer(op="Cast", inputs=[negated], outputs=["cast"], attrs={"to": np.float32})
        (twice,) = graph.layer(op="Mul", inputs=[cast, gs.Constant("c", np.array(2, np.float32))], outputs=["twice"])
        (same,) = graph.layer(op="Transpose", inputs=[twice], outputs=["same"], attrs={"perm": np.arange(2)})
        node.op, node.inputs[1] = "Add", same
    """
    model = make_model("(float[1,4] x) => (float[1,4] y) { a = Tanh(x)  y = Sub(a, x) }")
    patched = verified(model, script, stage="LAST")
    assert sorted(ops_of(patched)) == ["Add", "Cast", "Mul", "Mul", "Tanh", "Transpose"]
    assert len({node.name for node in patched.graph.node} - {""}) == 6
    assert [[size.dim_value for size in v.type.tensor_type.shape.dim] for v in patched.graph.value_info] == [[1, 4]] * 5


def test_a_script_writes_nodes_in_the_opset_of_its_model(verified):
    script = """
    def script(graph):
        for node in [node for node in graph.nodes if node.op == "Reshape" and node.inputs[1].name == "shape"]:
            assert graph.opset == 11
            graph.layer(op="Softmax", inputs=[node.i().inputs[0]], outputs=["soft"], attrs={"axis": 1})
            node.op, node.inputs, node.attrs = "Unsqueeze", graph.nodes[-1].outputs, {"axes": [0]}
    """
    model = "(float[2,3,4] x) => (float[1,2,3,4] y) { a = Softmax<axis=1>(x)  y = Reshape(a, shape) }"
    patched = verified(make_model(model, 11, shape=[1, 2, 3, 4]), script, opset=17)
    assert patched.opset_import[0].version == 17
    assert "shape" not in {tensor.name for tensor in patched.graph.initializer}


def test_shapes_and_values_can_be_written_in_place(patch):
    script = """
    def script(graph):
        graph.inputs[0].shape[0] = 3
        graph.nodes[0].inputs[1].values[0] = -1
        graph.outputs[0].shape, graph.outputs[0].dtype = [3, 4], onnx.TensorProto.FLOAT
    """
    model = make_model("(float[1,2,2] x) => (float[1,4] y) { y = Reshape(x, shape) }", shape=[1, 4])
    report, patched = patch(model, script, stage="INTERFACE")
    assert report.ok
    assert [size.dim_value for size in patched.graph.output[0].type.tensor_type.shape.dim] == [3, 4]


def test_a_part_of_a_model_is_isolated(patch):
    script = """
    def script(graph):
        tensors = graph.tensors()
        graph.inputs = [tensors["a"].to_variable(dtype=np.float32, shape=(1, 4))]
        graph.outputs = [tensors["b"].to_variable(dtype=np.float32)]
        graph.cleanup()
    """
    _, patched = patch(MIN_MAX, script, stage="INTERFACE")
    assert (ops_of(patched), patched.graph.input[0].name, patched.graph.output[0].name) == (["Min"], "a", "b")


def test_a_script_sees_what_graphsurgeon_shows():
    model = make_model(
        """(float[N,4] x) => (float[N,4] y) {
            k = Constant<value = float[1] {2}>()  a = Mul(x, k)  s = Shape(a)
            b = ConstantOfShape<value = float[1] {1}>(s)  c = Add(a, b)  y = Add(c, w)
        }""",
        w=(4,),
    )
    ours, theirs = rkpatch.load(model), gs.import_onnx(model)
    assert [node.op for node in ours.nodes] == [node.op for node in theirs.nodes]
    for name, tensor in theirs.tensors().items():
        mine = ours.tensors()[name]
        assert isinstance(mine, type(tensor))
        assert name == "k" or (mine.shape, mine.dtype) == (tensor.shape, tensor.dtype)
    assert ours.nodes[1].i(1).attrs["value"].values == [2]
    assert ours.nodes[3].attrs["value"].values == [1]
    assert_same_values(model, gs.export_onnx(ours))
    assert "Constant" not in ops_of(rkpatch.to_model(ours))


def test_constants_are_folded(verified):
    model = "(float[2,2] x) => (float[4] y) { k = Constant<value_floats=[4.0, 9.0]>()  r = Sqrt(k)  a = Mul(x, r)  s = Shape(a)  n = ReduceProd(s)  y = Reshape(a, n) }"
    script = """
    def script(graph):
        graph.fold_constants(error_ok=False).cleanup()
        assert [node.op for node in graph.nodes] == ["Mul", "Reshape"]
    """
    assert ops_of(verified(make_model(model), script)) == ["Mul", "Reshape"]


def test_subgraphs_are_edited_and_keep_reading_outer_tensors(verified):
    model = """(float[1,4] x) => (float[1,4] y) {
        a = Tanh(x)  top = ReduceMax<keepdims=0>(x)  c = Greater(top, zero)
        y = Loop(count, , x) <body = step (int64 i, bool go, float[1,4] v) => (bool more, float[1,4] next) {
            more = Identity(go)
            next = If(c) <then_branch = yes () => (float[1,4] p) { n = Neg(v)  t = Mul(n, w)  p = Add(t, a) },
                          else_branch = no () => (float[1,4] q) { q = Neg(a) }>
        }>
    }"""
    script = """
    def script(graph):
        graph.tensors()["a"].name = "renamed"
        for body in graph.subgraphs(recursive=True):
            for node in [node for node in body.nodes if node.op == "Neg"]:
                node.op = "Mul"
                node.inputs.append(gs.Constant(f"minus_{body.name}", np.array(-1, np.float32)))
        graph.fold_constants().cleanup().toposort()
    """
    patched = verified(make_model(model, zero=0.0, count=3, w=(4,)), script, stage="LAST")
    text = onnx.printer.to_text(patched)
    assert ("Neg" in text, "renamed" in text, "Loop" in text) == (False, True, True)


def test_functions_are_exported():
    model = make_model("""<ir_version: 10, opset_import: ["": 17, "my": 1]>
        main (float[4] x) => (float[4] y) { y = my.Twice(x) }
        <domain: "my", opset_import: ["": 17]> Twice (a) => (b) { b = Add(a, a) }""")
    graph = rkpatch.load(model)
    assert_same_values(model, gs.export_onnx(graph))
    assert_same_values(model, rkpatch.to_model(graph))


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("graph.tensors()['high'].values[...] = 0", "changes the model's outputs"),
        ("graph.tensors()['high'].values = np.float32(0)", "changes the model's outputs"),
        ("graph.nodes[0].op = 'Sigmoid'", "changes the model's outputs"),
        ("graph.nodes[0].outputs.clear()", "no node in graph.nodes computes the tensor a"),
        ("graph.layer(op='Relu', inputs=graph.inputs, outputs=graph.outputs)", "y is an output of several nodes"),
        ("graph.nodes[9]", "IndexError"),
    ],
)
def test_a_faulty_script_is_dropped(patch, line, why):
    report, patched = patch(MIN_MAX, f"def script(graph):\n    {line}")
    assert [why in item.why for item in report.dropped] == [True]
    assert_same_values(MIN_MAX, patched)


def test_a_script_that_only_reads_leaves_the_graph_usable(verified):
    model = make_model(
        "(float[1,4] x) => (float[1,4] y) { k = Constant<value_float=2.0>()  a = Mul(x, k)  y = Softsign(a) }"
    )
    script = "def script(graph):\n    return not graph.tensors()"
    assert "Softsign" not in ops_of(verified(model, script, target="rk3588"))


def test_rkpatch_and_graphsurgeon_calls_mix_in_one_pass(verified):
    script = """
    def script(graph):
        for node in graph.nodes:
            if node.kind == "Max" and node.inputs[1].is_constant:
                op = rkpatch.Builder(graph, node)
                rkpatch.replace(node, op.Clip(node.inputs[0], node.inputs[1]), op)
        graph.cleanup().toposort()
    """
    assert ops_of(verified(MIN_MAX, script, stage="LAST")) == ["Tanh", "Min", "Clip"]


def test_weights_stay_on_disk_unless_they_change(tmp_path):
    model = "(float[1,256] x) => (float[1,256] y) { a = MatMul(x, u)  b = MatMul(a, v)  y = MatMul(b, w) }"
    model = make_model(model, u=(256, 256), v=(256, 256), w=(256, 256))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True)
    graph, model = rkpatch.load(tmp_path / "m.onnx"), onnx.load(tmp_path / "m.onnx")
    tensors = graph.fold_constants().tensors()
    tensors["u"].values *= 2
    tensors["v"].values = tensors["v"].values / 2
    assert np.isfinite(tensors["w"].values).all()
    assert_same_values(model, gs.export_onnx(graph))
    graph.sort()
    assert [name for name in "uvw" if isinstance(tensors[name].data, Stored)] == ["w"]
    rkpatch.save(graph, tmp_path / "out.onnx")
    assert_same_values(model, onnx.load(tmp_path / "out.onnx"))


def test_the_script_in_the_tutorial(cli, tmp_path, monkeypatch):
    page = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    section = page.split("## Run your graphsurgeon script")[1].split("\n## ")[0]
    for name, text in re.findall(r"`([\w.]+)`:\n\n```\w+\n(.*?)```", section, re.DOTALL):
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    outcome = cli(*re.search(r"rkpatch (apply .*)", section)[1].split(), "--json")
    del sys.modules["surgery"]
    assert (outcome.status, outcome.json["dropped"], outcome.json["verification"]["status"]) == (0, [], "passed")
    assert ops_of("patched.onnx") == ["Mul"]
    assert "deviation" not in onnx.printer.to_text(onnx.load("patched.onnx"))


@pytest.mark.parametrize(
    "call", ["return script(job.graph.copy())", "return script(__import__('copy').deepcopy(job.graph))"]
)
def test_a_pass_may_return_an_edited_copy(call, patch):
    report, patched = patch(MIN_MAX, TO_CLIP, "FINISH", call)
    assert (report.dropped, ops_of(patched)) == ([], ["Tanh", "Clip"])


def test_a_shape_serves_as_a_list_and_as_a_tuple(patch):
    call = "s = job.graph.inputs[0].shape; assert s == (1, 4) and s == [1, 4] and (2,) + s[1:] + (3,) == [2, 4, 3]"
    assert patch(MIN_MAX, "", "FINISH", call)[0].dropped == []


def test_a_helper_that_does_not_import_graphsurgeon_can_set_weights(tmp_path):
    (path := tmp_path / "invert.py").write_text(
        PLUGIN.replace("import onnx_graphsurgeon as gs", "").format(
            script="",
            stage="FINISH",
            call="n, = job.graph.nodes; n.op = 'Mul'; n.inputs[1].values = 1 / n.inputs[1].values",
        )
    )
    model = make_model("(float[1,4] x) => (float[1,4] y) { y = Div(x, k) }", k=[2.0, 4.0, 5.0, 8.0])
    patched = rkpatch.apply(model, target="onnx", plugin=path).to_onnx()
    assert ops_of(patched) == ["Mul"]
    assert_same_values(model, patched)
