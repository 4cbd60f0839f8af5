import numpy as np
import onnx
import pytest

import rkpatch
from rkpatch.testing import check_declines, make_model
from rkpatch_shapes import onnxsim_chunks, onnxsim_pass
from rkpatch_shapes.constant_folding import inline_function
from support import assert_same_values, ops_of

BRANCHING = """(float[1,4] x, int64 rate) => (float[1,4] y) {
    high = Equal(rate, k)
    n = Neg(x)
    y = If(high) <then_branch = a () => (float[1,4] r) { r = Relu(n) },
                  else_branch = b () => (float[1,4] s) { s = Sigmoid(x) }>
}"""


def input_shapes(report):
    return [value.shape for value in report.graph.inputs]


def relu(*shapes):
    inputs = ", ".join(f'float[{shape}] "x:{index}"' for index, shape in enumerate(shapes))
    return make_model(f'({inputs}) => (float[{shapes[0]}] y) {{ y = Relu("x:0") }}')


@pytest.mark.parametrize(
    ("shapes", "given", "pinned"),
    [
        (["N,3"], {}, [(1, 3)]),
        (["?,3"], {}, [(1, 3)]),
        (["-1,3"], {}, [(1, 3)]),
        (["4,batch,3"], {}, [(4, 1, 3)]),
        (["unk,3", "2,unk,8"], {}, [(1, 3), (2, 1, 8)]),
        (["N,T", "N,T"], {"x:0": [2, 9]}, [(2, 9), (2, 9)]),
        (["1,3"], {"": [4, 3]}, [(4, 3)]),
    ],
)
def test_pinning(shapes, given, pinned):
    assert input_shapes(rkpatch.apply(relu(*shapes), target="onnx", input_shape=given)) == pinned


@pytest.mark.parametrize(("shape", "words"), [("N,3,H,8", r"axis 2 \(H\).*x:0:1,3,SIZE,8"), ("seq,1,8", "axis 0")])
def test_any_other_dynamic_size_is_named(shape, words):
    with pytest.raises(rkpatch.UsageError, match=words):
        rkpatch.apply(relu(shape), target="onnx")


def test_a_name_may_hold_colons(cli, save):
    assert cli("check", save(relu("N,T")), "--target", "onnx", "--input-shape", "x:0:1,5").status == 0


def test_a_branch_asks_for_its_input_to_be_frozen():
    unlike = BRANCHING.replace("Sigmoid(x)", "Gather<axis=1>(x, rate)").replace("float[1,4] s", "float[1] s")
    report = rkpatch.check(make_model(unlike, k=16000), target="rk3588")
    assert any("--input-value rate:VALUE" in obstacle.advice for obstacle in report.obstacles)


@pytest.mark.parametrize("rate", [8000, 16000])
def test_freezing_takes_the_branch(rate, cli, save):
    model = save(BRANCHING, k=16000)
    assert cli("apply", model, "--target", "rk3588", "--input-value", f"rate:{rate}", "-o", "out.onnx").status == 0
    assert "If" not in ops_of("out.onnx")
    assert_same_values(model, "out.onnx", {"x": np.float32([[-1, 2, 3, -4]]), "rate": np.array(rate)})


def test_a_branch_that_stays_keeps_what_it_reads():
    model = make_model(BRANCHING.replace("Neg", "Identity"), k=1)
    patched = rkpatch.apply(model, target="onnx").to_onnx()
    onnx.checker.check_model(patched, full_check=True)
    assert_same_values(model, patched, {"x": np.float32([[-1, 2, 3, -4]]), "rate": np.array(1)})


def test_cutting_drops_what_is_not_needed():
    report = rkpatch.apply(make_model(BRANCHING, k=1), target="onnx", outputs="n")
    assert (ops_of(report.to_onnx()), input_shapes(report)) == (["Neg"], [(1, 4)])
    assert len(report.interface) == 2


def test_functions_are_inlined():
    model = make_model("""<ir_version: 8, opset_import: ["": 18, "my": 1]>
        main (float[1,4] x) => (float[1,4] y) { t = my.Outer<slope=0.3>(x) y = my.Outer<slope=0.5>(t) }
        <domain: "my", opset_import: ["": 18, "my": 1]> Outer <slope> (a) => (b) { c = my.Inner(a) b = LeakyRelu<alpha: float = @slope>(c) }
        <domain: "my", opset_import: ["": 18]> Inner (a) => (b) { b = Tanh(a) }""")
    patched = rkpatch.apply(model, target="rk3588").to_onnx()
    assert (ops_of(patched), len(patched.functions)) == (["Tanh", "LeakyRelu"] * 2, 0)
    assert_same_values(model, patched)


def test_a_function_whose_rule_is_wrong_is_inlined_after_all(plugin):
    model = make_model("""<ir_version: 8, opset_import: ["": 18, "my": 1]>
        main (float[1,16] x) => (float[1,16] y) { y = my.Squash(x) }
        <domain: "my", opset_import: ["": 18]> Squash (a) => (b) { b = Tanh(a) }""")
    source = '@rkpatch.rule("Squash", domain="my")\ndef wrong(op, node):\n    return op.Relu(*node.inputs)'
    report = rkpatch.apply(model, target="rk3588", plugin=plugin(source))
    assert (report.dropped[0].name, report.rewrites[0].rules) == ("wrong", ["inline_function"])
    assert_same_values(model, report.to_onnx())
    check_declines(inline_function, "(float[4] x) => (float[4] y) { y = Relu(x) }")


def test_shape_arithmetic_is_folded_and_batch_normalization_fused():
    text = """(float[N,2,4,4] x) => (float[N,32] y) {
        c = Conv(x, w) b = BatchNormalization(c, v, v, v, v)
        n = Shape<end=1>(b) s = Concat<axis=0>(n, rest) y = Reshape(b, s) }"""
    model = make_model(text, w=(2, 2, 1, 1), v=[1.0, 2.0], rest=[-1])
    patched = rkpatch.apply(model, target="onnx").to_onnx()
    assert ops_of(patched) == ["Conv", "Reshape"]
    assert_same_values(model, patched)


@pytest.mark.parametrize("grow", ["Expand(k, s)", "Tile(k, s)", "Mul(column, row)", "ConstantOfShape(s)"])
def test_constants_do_not_grow(grow):
    text = f"(float[900,900] x) => (float[900,900] y) {{ g = {grow} i = Dropout(x) y = Add(i, g) }}"
    model = make_model(text, k=[[2.0]], s=[900, 900], column=(900, 1), row=(1, 900))
    assert rkpatch.apply(model, target="onnx").to_onnx().ByteSize() < 20_000


def test_onnxsim_leaves_matmul_and_gelu_as_they_are():
    text = """(float[1,5,8] x) => (float[1,5,8] y) { i = Dropout(x) m = MatMul(i, w) a = Add(m, b)
        d = Div(a, root) e = Erf(d) p = Add(e, one) g = Mul(a, p) h = Mul(g, half) y = Mul(h, b) }"""
    model = make_model(text, 17, w=(8, 8), b=(8,), root=2**0.5, one=1.0, half=0.5)
    patched = rkpatch.apply(model, target="onnx").to_onnx()
    assert ops_of(patched) == ops_of(model)[1:]
    assert [node.input for node in patched.graph.node[1:]] == [node.input for node in model.graph.node[2:]]


def test_weights_hidden_from_onnxsim_come_back(monkeypatch):
    monkeypatch.setattr(onnxsim_pass, "SHOWN_BYTES", 100)
    model = make_model("(float[1,16] x) => (float[1,16] y) { i = Dropout(x) y = MatMul(i, w) }", w=(16, 16))
    patched = rkpatch.apply(model, target="onnx").to_onnx()
    assert ops_of(patched) == ["MatMul"]
    assert_same_values(model, patched)


def test_the_death_of_onnxsim_is_survived(monkeypatch):
    worker = onnxsim_pass.Worker()
    worker.close()
    monkeypatch.setattr(onnxsim_pass, "_worker", lambda: worker)
    report = rkpatch.apply(make_model("(float[4] x) => (float[4] y) { i = Relu(x) y = Softsign(i) }"), target="rk3588")
    assert report.ok
    assert "onnxsim was left out" in report.warnings[0]


def test_a_long_graph_is_simplified_a_chunk_at_a_time(monkeypatch):
    monkeypatch.setattr(onnxsim_chunks, "NODES", 7)
    block = "c{0} = Conv(x{0}, w) n{0} = BatchNormalization(c{0}, s, s, s, v) a{0} = Add(n{0}, c0) x{1} = Tanh(a{0})"
    body = " ".join(block.format(index, index + 1) for index in range(7))
    model = make_model(f"(float[1,2,4,4] x0) => (float[1,2,4,4] x7) {{ {body} }}", w=(2, 2, 1, 1), s=(2,), v=[1.0, 2.0])
    report = rkpatch.apply(model, target="onnx")
    assert (report.dropped, report.warnings) == ([], [])
    assert ops_of(report.to_onnx()).count("BatchNormalization") <= 2
    assert_same_values(model, report.to_onnx())


@pytest.mark.parametrize(("start", "end", "step", "stays"), [(0, 9, 1, False), (-1, -9, -1, True), (1, 9, 1, True)])
def test_a_slice_that_keeps_everything_is_dropped(start, end, step, stays):
    text = "(float[2,4] x) => (float[2,N] y) { t = Slice(x, s, e, a, p) y = Tanh(t) }"
    model = make_model(text, s=[start], e=[end], a=[1], p=[step])
    assert ("Slice" in ops_of(rkpatch.apply(model, target="onnx", skip=["onnxsim"]).to_onnx())) == stays
