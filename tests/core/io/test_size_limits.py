"""What would take all the memory, or never end, is refused before the work starts."""

import numpy as np
import onnx
import pytest
from onnx import helper

import rkpatch
from rkpatch.testing import make_model

RELU = "(float[1] x) => (float[1] y) { y = Relu(x) }"


def many_nodes():
    model = make_model(RELU)
    model.graph.node.extend([onnx.NodeProto(op_type="Relu")] * 200_000)
    return model


def functions(depth, calls, last="Relu"):
    """Each function calls the next one some times."""
    names = [*(f"f.F{level}" for level in range(depth)), last]
    bodies = (" ".join(f"t{i + 1} = {name}(t{i})" for i in range(calls)) for name in names[1:])
    header = '<domain: "f", opset_import: ["": 19, "f": 1]>'
    texts = (f"{header} F{level} (t0) => (t{calls}) {{ {body} }}" for level, body in enumerate(bodies))
    return make_model(RELU.replace("Relu", "f.F0") + "\n".join(texts))


def loops(*turns):
    body = "y{0} = Relu(x{0})".format(len(turns))
    for level in reversed(range(len(turns))):
        inner = level + 1
        ends = f"(int64 i{inner}, bool c{inner}, float[1] x{inner}) => (bool d{inner}, float[1] y{inner})"
        body = f'y{level} = Loop(n{level}, "", x{level}) <body = g {ends} {{ d{inner} = Identity(c{inner}) {body} }}>'
    return make_model(f"(float[1] x0) => (float[1] y0) {{ {body} }}", **{f"n{i}": n for i, n in enumerate(turns)})


def branches(depth):
    model = make_model("(bool c, float[1] x) => (float[1] y) { y = Relu(x) }")
    node = model.graph.node[0]
    for _ in range(depth):
        node.op_type = "If"
        node = node.attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g.node.add()
    return model


def sparse():
    model = make_model("(float[1] x) => (float[1] y) { y = Add(x, w) }")
    values, indices = helper.make_tensor("w", 1, [1], [1.0]), helper.make_tensor("i", 7, [1], [0])
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [10**6, 10**6]))
    return model


def renamed(name):
    return make_model(RELU.replace("y", "yyyy")).SerializeToString().replace(b"yyyy", name)


def short_weight():
    model = make_model("(float[4] x) => (float[4] y) { y = Add(x, w) }", w=(4,))
    model.graph.initializer[0].dims[:] = [10**9]
    return model


# fmt: off
REFUSED = {
    "200,001 nodes": many_nodes,
    "1,073,741,824 nodes": lambda: functions(30, 2),
    "nested 40 deep": lambda: functions(40, 1),
    "calls itself": lambda: functions(2, 1, "f.F0"),
    "nests subgraphs": lambda: branches(60),
    "loops 1,000,000,000 times": lambda: loops(10**9),
    "loops 1,000,000 times": lambda: loops(1000, 1000),
    "the limit is 4 GiB": lambda: make_model("(float[1,3,99999,99999] x) => (float[1,3,99999,99999] y) { y = Relu(x) }"),
    "3,725 GiB": lambda: make_model("(float[1] x) => (float y) { e = Expand(x, s) y = ReduceSum<keepdims=0>(e) }", s=[10**6] * 2),
    "over 4 GiB when dense": sparse,
    "does not fill its shape": short_weight,
    "not UTF-8": lambda: renamed("卷积".encode("gbk")),
    "not valid at these input shapes": lambda: make_model("(float[1,4] x) => (float[1,1] y) { y = Gather<axis=1>(x, i) }", i=[9]),
}
# fmt: on


@pytest.mark.parametrize("cause", REFUSED)
def test_models_past_a_limit_are_refused(cause, cli, tmp_path):
    model = REFUSED[cause]()
    (tmp_path / "m.onnx").write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    outcome = cli("apply", "m.onnx", "--target", "rk3588", "-o", "out.onnx")
    assert outcome.status == 2
    assert cause in outcome.err


def recurrences(count, steps):
    layers = " ".join(f"h{i} = RNN<hidden_size=1>(x{i}, w, w) x{i + 1} = Squeeze(h{i}, a)" for i in range(count))
    shape = f"float[{steps},1,1]"
    return make_model(f"({shape} x0) => ({shape} x{count}) {{ {layers} }}", w=(1, 1, 1), a=[1])


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (loops(2000), "more than 1024 iterations"),
        (loops(300, 300), "more than 4096 iterations in all"),
        (recurrences(1, 600), "512"),
        (recurrences(20, 500), "8192 steps in all"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unrolling_has_limits(model, cause):
    report = rkpatch.check(model, target="vim3")
    assert any(cause in reason for obstacle in report.obstacles for reason in obstacle.tried.values())


def test_a_large_constant_is_not_folded():
    text = "(float[1] x) => (float[1000,1000] y) { e = Expand(k, s) y = Add(x, e) }"
    patched = rkpatch.apply(make_model(text, k=np.ones(1), s=[1000, 1000]), target="onnx").to_onnx()
    assert patched.ByteSize() < 10_000


def test_a_loop_that_never_ends_is_stopped(monkeypatch):
    monkeypatch.setattr(rkpatch.runtime.execution, "LOOP_SECONDS", 0.2)
    body = "g (int64 i, bool c, float[1] a) => (bool d, float[1] b) { b = Abs(a) m = ReduceMax<keepdims=0>(b) d = Greater(m, k) }"
    model = make_model(f'(float[1] x) => (float[1] y) {{ y = Loop("", t, x) <body = {body}> }}', t=True, k=-1.0)
    with pytest.raises(rkpatch.UsageError, match="did not end"):
        rkpatch.apply(model, target="rk3588")
