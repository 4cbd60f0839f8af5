import numpy as np
import pytest

import rkpatch
from rkpatch.rewrite import guard
from rkpatch.testing import make_model
from support import EXAMPLES, assert_same_values, ops_of, random_feeds, session

SOFTSIGN = make_model("(float[1,8,4,4] x) => (float[1,8,4,4] y) { y = Softsign(x) }")
SQUASH = make_model("(float[1,8] x) => (float[1,8] y) { s = com.example.Squash<gain=2.0>(x) y = Softsign(s) }")
SILU = make_model("(float[1,8,4,4] x) => (float[1,8,4,4] y) { s = Sigmoid(x) y = Mul(s, x) }")


def softsign_rule(body):
    return f'@rkpatch.rule("Softsign")\ndef mine(op, node):\n    (x,) = node.inputs\n    {body}\n'


def test_a_users_rule_comes_first():
    report = rkpatch.apply(SOFTSIGN, target="rk3588", plugin=EXAMPLES / "softsign.py")
    assert [rewrite.rules[0] for rewrite in report.rewrites] == ["softsign_as_division"]
    assert_same_values(SOFTSIGN, report.to_onnx())


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ("return op.Tanh(x)", "other values"),
        ("return op.Clip(x, -1, 1) / (op.Abs(op.Clip(x, -1, 1)) + 1)", "other values"),  # right between -1 and 1
        ("return op.Sqrt(op.Abs(x) * -1 - 1)", "other values"),
        ("return op.Flatten(x)", "shape"),
        ("return op.Cast(x, to=np.int32)", "int32"),
        ("return 1 / 0", "ZeroDivisionError"),
        ("sys.exit(3)", "SystemExit"),
        ("return op.Tanhh(x)", "did you mean Tanh"),
        ("return op.Add(x, np.ones(3))", "invalid node"),
        ("return 'x'", "not a value"),
        ("node.op = 'Tanh'; return op.Tanh(x)", "changed the node"),
        ("return node.outputs[0]", "not an input"),
        ("return op.Softsign(x)", "loops: mine -> mine"),
        ("return op.Squeeze(op.Softsign(op.Unsqueeze(x, [0])), [0])", ""),
        ("while True: pass", "did not return"),
    ],
)
def test_a_faulty_rule_is_named_and_gives_way(body, why, plugin, monkeypatch):
    monkeypatch.setattr(guard, "SECONDS", 0.5)
    report = rkpatch.apply(SOFTSIGN, target="rk3588", plugin=plugin(softsign_rule(body)))
    assert {dropped.name for dropped in report.dropped} == {"mine"}
    assert why in report.dropped[0].why
    assert [rewrite.rules[0] for rewrite in report.rewrites] == ["softsign"]
    assert_same_values(SOFTSIGN, report.to_onnx())


def test_a_wrong_rule_is_caught_behind_a_saturated_output(plugin):
    model = make_model("(float[1,8] x) => (float[1,8] y) { s = Softsign(x) m = Add(s, k) y = Sigmoid(m) }", k=50.0)
    report = rkpatch.apply(model, target="rk3588", plugin=plugin(softsign_rule("return op.Tanh(x)")))
    assert report.dropped[0].name == "mine"


def test_rules_chain(plugin):
    report = rkpatch.apply(SOFTSIGN, target="rk3588", plugin=plugin(softsign_rule("return x / (1 - op.Min(x, -x))")))
    assert report.rewrites[0].rules[0] == "mine"
    assert len(report.rewrites[0].rules) > 1
    assert "Min" not in ops_of(report.to_onnx())


@pytest.mark.parametrize(
    ("source", "why"),
    [
        (softsign_rule("rkpatch.require(x.rank == 2, 'it is not a matrix')"), "it is not a matrix"),
        (softsign_rule("return None"), "it declined"),
        ('@rkpatch.rule("Relu")\ndef mine(op, node): ...', "no node matches Relu"),
        (softsign_rule("return x").replace('"Softsign"', '"Softsign", tolerance=0.5'), "--allow-inexact mine"),
    ],
)
def test_a_rule_that_never_fired_is_reported(source, why, plugin):
    assert why in rkpatch.apply(SOFTSIGN, target="rk3588", plugin=plugin(source)).unused_rules["mine"]


SILU_AS_RELU = '@rkpatch.rule("Mul(x, Sigmoid(x))")\ndef relu(op, node, x):\n    return op.Relu(x)'


def test_a_node_with_no_finding_is_left_alone(plugin):
    report = rkpatch.apply(SILU, target="rk3588", plugin=plugin(SILU_AS_RELU))
    assert ops_of(report.to_onnx()) == ["Sigmoid", "Mul"]
    assert "--force relu" in report.unused_rules["relu"]


def test_forcing_does_not_excuse_an_error(plugin):
    report = rkpatch.apply(SILU, target="rk3588", plugin=plugin(SILU_AS_RELU), force="relu")
    assert (ops_of(report.to_onnx()), report.dropped[0].name) == (["Sigmoid", "Mul"], "relu")


def test_an_accepted_error_is_reported(plugin):
    report = rkpatch.apply(SILU, target="rk3588", plugin=plugin(SILU_AS_RELU), force="relu", allow_inexact="relu")
    assert (ops_of(report.to_onnx()), report.rewrites[0].inexact) == (["Relu"], ["relu"])
    assert report.verification.status == "inexact"
    assert report.verification.outputs[0].error > 0.1


def test_a_pattern_is_tried_for_a_finding_on_any_of_its_nodes(plugin):
    model = make_model("(float[1,8] x) => (float[1,8] y, float[1,8] n) { n = Neg(x) s = Softsign(n) y = Neg(s) }")
    source = '@rkpatch.rule("Neg(Softsign(Neg(x)))")\ndef odd(op, node, x):\n    return x / (op.Abs(x) + 1)'
    report = rkpatch.apply(model, target="rk3588", plugin=plugin(source))
    assert [rewrite.rules[0] for rewrite in report.rewrites] == ["odd"]
    assert_same_values(model, report.to_onnx())


SQUASH_RULE = """
@rkpatch.rule("Squash", domain="com.example", reference=REFERENCE)
def squash(op, node):
    return op.Tanh(node.inputs[0] * node.arg("gain"))
"""


def test_a_custom_operator_needs_a_rule():
    with pytest.raises(rkpatch.Unfit) as failure:
        rkpatch.apply(SQUASH, target="rk3588")
    assert "--plugin" in failure.value.report.obstacles[0].advice


def test_a_custom_operator_is_replaced_and_called_unverified(plugin):
    report = rkpatch.apply(SQUASH, target="rk3588", plugin=plugin(SQUASH_RULE.replace("REFERENCE", "None")))
    assert [bool(rewrite.unverified) for rewrite in report.rewrites] == [True, False]
    assert report.verification.status == "unverified"
    patched = report.to_onnx()
    feeds = random_feeds(patched)
    squashed = np.tanh(2 * feeds["x"])
    np.testing.assert_allclose(session(patched).run(None, feeds)[0], squashed / (1 + abs(squashed)), atol=1e-6)
    assert [item.domain for item in patched.opset_import] == [""]


def test_a_reference_verifies_a_custom_operator(plugin):
    right, wrong = (SQUASH_RULE.replace("REFERENCE", f"lambda x, gain: np.{f}(x * gain)") for f in ("tanh", "sin"))
    assert rkpatch.apply(SQUASH, target="rk3588", plugin=plugin(right)).verification.status == "passed"
    assert rkpatch.check(SQUASH, target="rk3588", plugin=plugin(wrong)).dropped[0].name == "squash"


@pytest.mark.parametrize("body", ["job.graph.nodes[0].op = 'Tanh'; return True", "raise KeyError('oops')"])
def test_a_faulty_pass_is_dropped(body, plugin):
    source = f"""
        @rkpatch.graph_pass(rkpatch.Stage.FINISH)
        def spoil(job):
            {body}

        @rkpatch.hookimpl
        def rkpatch_passes():
            return [spoil]
    """
    report = rkpatch.apply(SILU, target="rk3588", plugin=plugin(source))
    assert [dropped.name for dropped in report.dropped] == ["spoil"]
    assert_same_values(SILU, report.to_onnx())


def test_small_scores_are_held_to_their_own_scale():
    wanted = np.concatenate([np.full((1, 4, 100), 640.0), np.full((1, 80, 100), 0.01)], 1).astype(np.float32)
    assert rkpatch.deviation(np.where(wanted < 1, 0, wanted), wanted, 2e-3) > 0.1
    assert rkpatch.deviation(wanted * np.float32(1.00001), wanted, 2e-3) < 1e-4


def test_silence_as_the_first_sample_hides_no_wrong_rule(plugin, tmp_path):
    np.save(tmp_path / "silence.npy", np.zeros((1, 8, 4, 4)))
    options = {"plugin": plugin(softsign_rule("return op.Tanh(x)")), "dataset": tmp_path / "silence.npy"}
    assert rkpatch.apply(SOFTSIGN, target="rk3588", **options).dropped[0].name == "mine"


@pytest.mark.parametrize("sign", ["x", "-x"])
def test_one_number_is_tried_with_both_signs(sign, plugin):
    model = make_model("(float[1] x) => (float[1] y) { y = Softsign(x) }")
    report = rkpatch.apply(model, target="rk3588", plugin=plugin(softsign_rule(f"return x / (op.Relu({sign}) + 1)")))
    assert report.dropped[0].name == "mine"


def test_a_custom_operators_replacement_must_fit_its_readers(plugin):
    model = make_model(
        "(float[1,4,8,8] x) => (float[1,4,8,8] y) { s = com.example.Squash(x) y = Conv(s, w) }", w=(4, 4, 1, 1)
    )
    source = '@rkpatch.rule("Squash", domain="com.example")\ndef squash(op, node):\n    return op.ReduceMean(node.inputs[0], [1])'
    with pytest.raises(rkpatch.Unfit):
        rkpatch.apply(model, target="rk3588", plugin=plugin(source))


def test_a_near_tie_excuses_no_other_error(plugin):
    model = make_model("(float[1,8,512,512] x) => (int64[1,1,512,512] y) { c = Conv(x, w) y = ArgMax<axis=1>(c) }", w=(21, 8, 1, 1))  # fmt: skip
    source = """
        @rkpatch.graph_pass(rkpatch.Stage.FINISH)
        def spoil(job):
            job.graph.nodes[-1].op = "ArgMin"

        @rkpatch.hookimpl
        def rkpatch_passes():
            return [spoil]
    """
    assert [dropped.name for dropped in rkpatch.apply(model, target="onnx", plugin=plugin(source)).dropped] == ["spoil"]
