"""Rules that are right on noise, and wrong on an ordinary input."""

import numpy as np
import pytest

import rkpatch
from rkpatch.testing import check_rule, make_model
from support import ops_of

MAP = "float[1,4,8,8]"


def forced(plugin, model, pattern, body, declared="", **options):
    source = (
        f'@rkpatch.rule("{pattern}"{declared})\ndef mine(op, node, **named):\n    x, *rest = node.inputs\n    {body}\n'
    )
    return rkpatch.apply(model, target="onnx", plugin=plugin(source), force="mine", **options)


def model_of(body, inputs=f"{MAP} x, {MAP} z", output=MAP, **weights):
    return make_model(f"({inputs}) => ({output} y) {{ {body} }}", **weights)


@pytest.mark.parametrize(
    ("body", "pattern", "rule", "why"),
    [
        ("y = Sign(x)", "Sign", "return x / op.Abs(x)", "on zeros, it gives NaN"),
        ("y = Tanh(x)", "Tanh", "e = op.Exp(x * 2); return (e - 1) / (e + 1)", "it gives NaN"),
        ("y = Round(x)", "Round", "return op.Floor(x + 0.5)", "on ties"),
        ("y = ThresholdedRelu<alpha=0.3>(x)", "ThresholdedRelu", "return op.Where(op.Less(x, 0.3), 0.0, x)", "on ties"),
        ("y = Softmax(x)", "Softmax", "e = op.Exp(x); return e / op.ReduceSum(e, [-1])", "it gives NaN"),
        ("y = Min(x, z)", "Min", "return x - op.Relu(x - rest[0])", "in some places"),
        ("c = GreaterOrEqual(x, z) y = Cast<to=1>(c)", "GreaterOrEqual", "return op.Greater(x, *rest)", "on zeros"),
        ("t = Sigmoid(x) y = Acos(t)", "Acos", "return op.Acos(op.Clip(x, -0.9999, 0.9999))", "other values"),
        (
            "q = Div(x, z) c = Greater(x, z) y = Where(c, q, x)",
            "Where",
            "c = op.Cast(x, to=np.float32); return c * rest[0] + (1 - c) * rest[1]",
            "it gives NaN",
        ),
        (
            "a = Add(x, z) t = Transpose<perm=[0,1,3,2]>(a) y = Softmax(t)",
            "Transpose",
            "return op.Transpose(x @ np.eye(8), perm=[0, 1, 3, 2])",
            "on -inf in some places, it gives NaN",
        ),
    ],
)
def test_a_rule_that_is_wrong_on_an_edge_input_is_dropped(body, pattern, rule, why, plugin):
    report = forced(plugin, model_of(body), pattern, rule)
    assert not report.rewrites
    assert why in report.dropped[0].why


def test_only_what_the_bounds_allow_is_fed(plugin):
    model = model_of("a = Abs(x) p = Add(a, k) y = Sign(p)", k=1.0)
    assert forced(plugin, model, "Sign", "return x / op.Abs(x)").rewrites


def test_a_rule_may_rely_on_the_bounds(plugin):
    model = model_of("s = Sigmoid(x) y = Clip(s, low, high)", low=-1.0, high=2.0)
    assert forced(plugin, model, "Clip", "return x").rewrites


def test_one_verdict_does_not_serve_two_nodes_whose_bounds_differ(plugin):
    model = model_of("a = Abs(x) p = Add(a, k) s = Sign(p) t = Sign(z) y = Add(s, t)", k=1.0)
    report = forced(plugin, model, "Sign", "return x / op.Abs(x)")
    assert (len(report.rewrites), len(report.dropped)) == (1, 1)


def test_one_verdict_does_not_serve_two_nodes_whose_large_weights_differ(plugin):
    square = np.random.default_rng(0).standard_normal((80, 80))
    model = model_of("h = MatMul(x, w) y = MatMul(h, v)", "float[2,80] x", "float[2,80]", w=square + square.T, v=square)
    report = forced(plugin, model, "MatMul", "return op.Gemm(x, *rest, transB=1)")
    assert ops_of(report.to_onnx()) == ["Gemm", "MatMul"]


@pytest.mark.parametrize("shape", ["1,1,1,1", "1,4,8,8"])
@pytest.mark.parametrize(
    "step",
    [
        "y = Floor(q)",
        "i = Cast<to=7>(q) y = Cast<to=1>(i)",
        "n = Neg(q) y = Ceil(n)",
        "m = MaxPool<kernel_shape=[1,1]>(q) y = Floor(m)",
        "c = Less(q, one) y = Cast<to=1>(c)",
    ],
)
def test_a_rewrite_may_not_flip_a_step(step, shape, plugin):
    model = model_of(f"q = Div(x, k) {step}", f"float[{shape}] x", f"float[{shape}]", k=41.0, one=1.0)
    assert "rounds otherwise" in forced(plugin, model, "Div", "return x * (1 / rest[0].values)").dropped[0].why


def test_the_numbers_may_be_whole_before_the_rewritten_node(plugin):
    model = model_of("t = Mul(x, tenth) q = Div(t, tenth) y = Floor(q)", f"{MAP} x", tenth=0.7)
    assert "rounds otherwise" in forced(plugin, model, "Div", "return x * (1 / rest[0].values)").dropped[0].why


@pytest.mark.parametrize(("divisor", "after"), [(4.0, "Floor"), (41.0, "Relu")])
def test_other_rounding_is_accepted_where_it_flips_nothing(divisor, after, plugin):
    model = model_of(f"q = Div(x, k) y = {after}(q)", f"{MAP} x", k=divisor)
    assert forced(plugin, model, "Div", "return x * (1 / rest[0].values)").rewrites


def test_a_rewrite_may_not_push_a_value_out_of_the_domain_of_what_follows(plugin):
    rule = "return op.Tanh(x) * 1.000001"
    assert forced(plugin, model_of("y = Tanh(x)"), "Tanh", rule).rewrites
    assert "gives nan" in forced(plugin, model_of("t = Tanh(x) y = Asin(t)"), "Tanh", rule).dropped[0].why


def test_a_rule_that_is_fitted_to_the_dataset_meets_only_its_range(plugin, tmp_path):
    np.save(tmp_path / "sample.npy", np.random.default_rng(0).uniform(1, 2, (1, 4, 8, 8)).astype(np.float32))
    unfitted = forced(plugin, model_of("y = Abs(x)", f"{MAP} x"), "Abs", "return x", dataset=tmp_path / "sample.npy")
    assert not unfitted.rewrites
    rule = "return x if x.range and x.range[0] > 0 else None"
    assert forced(plugin, model_of("y = Abs(x)", f"{MAP} x"), "Abs", rule, dataset=tmp_path / "sample.npy").rewrites


def test_accepting_an_error_does_not_accept_a_nan(plugin):
    report = forced(plugin, model_of("y = Sign(x)"), "Sign", "return x / op.Abs(x)", allow_inexact="mine")
    assert "NaN" in report.dropped[0].why


def test_a_third_party_rule_cannot_accept_its_own_error(plugin):
    source = (
        '@rkpatch.rule("Softsign", tolerance=1.0, dequantizes=True)\ndef mine(op, node):\n    return node.inputs[0]'
    )
    report = rkpatch.apply(model_of("y = Softsign(x)", f"{MAP} x"), target="rk3588", plugin=plugin(source))
    assert "--allow-inexact mine" in report.unused_rules["mine"]


@pytest.mark.parametrize("declared", [{}, {"tolerance": 1.0}, {"tolerance": 1.0, "dequantizes": True}])
def test_check_rule_fails_a_rule_that_returns_zeros(declared):
    @rkpatch.rule("Softsign", **declared)
    def zeros(op, node):
        return node.inputs[0] * 0

    with pytest.raises(AssertionError, match=r"other values|off by"):
        check_rule(zeros, model_of("y = Softsign(x)", f"{MAP} x"))


PASS = """
@rkpatch.graph_pass(rkpatch.Stage.FINISH)
def mine(job):
    (node,) = [node for node in job.graph.nodes if node.op == "{}"]
    with rkpatch.Builder(job.graph, node).active() as op:
        x, *rest = node.inputs
        result = {}
    rkpatch.replace(node, result, op)

@rkpatch.hookimpl
def rkpatch_passes():
    return [mine]
"""


@pytest.mark.parametrize(
    ("body", "op", "formula"),
    [
        ("q = Div(x, k) y = Floor(q)", "Div", "x * (1 / rest[0].values)"),
        ("c = GreaterOrEqual(x, k) y = Cast<to=1>(c)", "GreaterOrEqual", "op.Greater(x, *rest)"),
        ("y = Round(x)", "Round", "op.Floor(x + 0.5)"),
        (
            "s = Sign(x) a = Add(x, m) p = Softmax(a) y = Add(s, p)",
            "Sign",
            "op.Where(op.Less(x, 0), op.constant(-1.0), 1.0)",
        ),
    ],
)
def test_a_pass_that_is_wrong_on_an_edge_input_is_dropped(body, op, formula, plugin):
    model = model_of(body, f"{MAP} x", k=41.0, m=np.where(np.tri(8), 0, -1e9))
    report = rkpatch.apply(model, target="onnx", plugin=plugin(PASS.format(op, formula)))
    assert [dropped.name for dropped in report.dropped] == ["mine"]
    assert "changes the model's outputs" in report.dropped[0].why
