"""The verification of a whole model."""

import numpy as np
import pytest

import rkpatch
from rkpatch.testing import make_model
from support import ops_of, session

MAP = "float[1,8,16,16]"


@pytest.fixture
def with_pass(plugin):
    """Apply with a pass. `node(op)` is the last node of an operator, and `change` puts a formula before its input."""

    def apply(model, body, **options):
        source = f"""
            @rkpatch.graph_pass(rkpatch.Stage.FINISH)
            def mine(job):
                def node(kind):
                    return [each for each in job.graph.nodes if each.op == kind][-1]

                def change(kind, formula):
                    with rkpatch.Builder(job.graph, node(kind)).active() as op:
                        node(kind).inputs[0] = formula(op, node(kind).inputs[0])

                {body}

            @rkpatch.hookimpl
            def rkpatch_passes():
                return [mine]
        """
        return rkpatch.apply(model, target="onnx", plugin=plugin(source), **options)

    return apply


def dataset(folder, arrays):
    (folder := folder / "samples").mkdir()
    for index, array in enumerate(arrays):
        np.save(folder / f"{index:03}.npy", np.float32(array))
    return folder


def names(items):
    return [item.name for item in items]


ROUND_OTHERWISE = "lambda op, x: (x + 9.0) - 9.0"
DETECTOR = make_model(
    """(float[1,4096] x, float[1,4096] boxes) => (float[1,300] y) {
    m = Mul(x, k) s = Sigmoid(m) top, i = TopK(s, n) g = GatherElements<axis=1>(boxes, i) y = Tanh(g) }""",
    k=1e-4, n=[300],
)  # fmt: skip


@pytest.mark.parametrize("decision", ["Floor(m)", "Round(m)", "Cast<to=6>(m)", "Greater(m, z)", "QuantizeLinear(m, u)"])
def test_rounding_that_a_step_amplifies_passes(decision, with_pass):
    text = f"(float[64,1024] x) => (y) {{ m = Mul(x, k) z = Div(x, r) d = {decision} y = Cast<to=1>(d) }}"
    report = with_pass(make_model(text, k=64.0, r=1 / 64, u=1.0), 'change("Mul", lambda op, x: (x + 17.0) - 17.0)')
    assert (report.verification.status, report.dropped) == ("passed", [])
    assert "original's indices and roundings" in report.verification.detail


def test_near_ties_in_a_topk_pass(with_pass):
    report = with_pass(DETECTOR, f'change("Sigmoid", {ROUND_OTHERWISE})')
    assert (report.verification.status, report.dropped) == ("passed", [])
    assert "original's indices" in report.verification.detail


@pytest.mark.parametrize(
    "fault",
    [
        'change("Sigmoid", lambda op, x: x * 1000.0)',  # the order stays
        'change("Sigmoid", lambda op, x: x * -1000.0)',
        'node("TopK").attrs["largest"] = 0',
        'change("Tanh", lambda op, x: x * 1.05)',
    ],
)
def test_a_fault_beside_near_ties_fails(fault, with_pass):
    assert names(with_pass(DETECTOR, f'change("Sigmoid", {ROUND_OTHERWISE}); {fault}').dropped) == ["mine"]


def test_a_model_that_amplifies_rounding_is_compared_layer_by_layer(with_pass):
    layers = " ".join(f"m{i} = Mul(x{i}, k) x{i + 1} = Sin(m{i})" for i in range(12))
    model = make_model(f"(float[256] x) => (float[256] y) {{ x0 = Tanh(x) {layers} y = Neg(x12) }}", k=9.0)
    report = with_pass(model, f'change("Tanh", {ROUND_OTHERWISE})')
    assert (report.verification.status, report.dropped) == ("passed", [])
    assert "layer by layer" in report.verification.detail
    report = with_pass(model, f'change("Tanh", {ROUND_OTHERWISE}); change("Neg", lambda op, x: x * 0.5)')
    assert names(report.dropped) == ["mine"]


@pytest.mark.parametrize(
    ("body", "fault", "why"),
    [
        ("a = Abs(x) y = Tanh(a)", 'change("Tanh", lambda op, x: x * x / x)', "on zeros, y has a NaN"),
        ("c = Relu(x) y = Neg(c)", 'change("Neg", lambda op, x: op.Clip(x, 0.0, 6.0))', "y is off by"),
    ],
)
def test_a_pass_meets_edge_cases(body, fault, why, with_pass):
    (dropped,) = with_pass(make_model(f"({MAP} x) => ({MAP} y) {{ {body} }}"), fault).dropped
    assert why in dropped.why


def test_a_pass_may_change_rows_that_are_masked_whole(with_pass):
    text = """(float[4,8] x, int64[4,8] mask) => (float[4,8] y) {
        f = Cast<to=1>(mask) h = Sub(one, f) m = Mul(h, k) a = Add(x, m) y = Softmax(a) }"""
    report = with_pass(make_model(text, one=1.0, k=-1e30), 'node("Mul").inputs[1].values = np.float32(-1e4)')
    assert (report.verification.status, report.dropped) == ("passed", [])


def test_a_pass_is_checked_on_each_sample_that_it_was_fitted_to(with_pass, tmp_path, monkeypatch):
    monkeypatch.setattr("rkpatch.verify.model_inputs.BUDGET", 0)  # as for a large model
    folder = dataset(tmp_path, [np.full(8, 9 if index == 1 else index / 40) for index in range(40)])
    model = make_model("(float[8] x) => (float[8] y) { y = Neg(x) }")
    fit = 'low = np.median([s["x"] for s in job.samples_to_fit(40)]); change("Neg", lambda op, x: op.Min(x, low * 4))'
    assert names(with_pass(model, fit, dataset=folder).dropped) == ["mine"]


def test_a_rule_that_reads_a_range_is_checked_on_each_sample(plugin, tmp_path):
    folder = dataset(tmp_path, [np.linspace(-1, 1, 8) * (50 if index == 1 else 1 + index / 40) for index in range(40)])
    source = """
        @rkpatch.rule("Softsign")
        def fitted(op, node):
            x = op.Clip(node.inputs[0], *node.inputs[0].range)
            return x / (op.Abs(x) + 1)
    """
    model = make_model("(float[8] x) => (float[8] y) { y = Softsign(x) }")
    report = rkpatch.apply(model, target="rk3588", plugin=plugin(source), dataset=folder)
    assert (report.rewrites[0].rules[0], report.verification.detail) == ("fitted", "on 40 of the dataset's 40 samples")
    x = np.load(folder / "001.npy")
    np.testing.assert_allclose(session(report.to_onnx()).run(None, {"x": x})[0], x / (abs(x) + 1), rtol=1e-5)


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("", "d = Sub(x, nine) s = Sqrt(d)"),
        ("", "n = Neg(x) d = Sub(n, nine) s = Log(d)"),
        (", int64[16] i", "j = Add(i, i) s = Gather(x, j)"),
        ("", "r = RandomNormalLike(x) s = Add(x, r)"),
        ("", "s = Dropout(x, half, yes)"),
    ],
)
def test_a_model_that_noise_does_not_suit_is_verified(inputs, body):
    model = make_model(f"(float[16] x{inputs}) => (float[16] y) {{ {body} y = Softsign(s) }}", nine=9.0, half=0.5, yes=True)  # fmt: skip
    report = rkpatch.apply(model, target="onnx", force="softsign")
    assert (report.verification.status, ops_of(report.to_onnx()).count("Softsign")) == ("passed", 0)
    assert not any(rewrite.unverified for rewrite in report.rewrites)


def test_a_model_that_no_made_up_input_suits_asks_for_a_dataset(tmp_path):
    model = make_model("(float[8] x) => (float[8] y) { d = Sub(x, k) s = Asin(d) y = Softsign(s) }", k=5000.0)
    with pytest.raises(rkpatch.Unfit, match="cannot be verified") as failure:
        rkpatch.apply(model, target="onnx", force="softsign")
    assert "--dataset" in failure.value.report.next_step
    folder = dataset(tmp_path, [np.linspace(4999.5, 5000.5, 8)])
    assert rkpatch.apply(model, target="onnx", force="softsign", dataset=folder).verification.status == "passed"
    assert rkpatch.apply(model, target="onnx").verification.detail == "the model is unchanged"


def test_an_edge_case_that_spoils_the_original_is_no_counterexample(with_pass):
    text = "(float[4,8] x) => (float[4,8] y, float[4,8] r) { a = Abs(x) y = Tanh(a) r = Div(x, x) }"
    assert not with_pass(make_model(text), 'change("Tanh", lambda op, x: x * x / x)').dropped


def test_a_large_model_still_meets_zeros(with_pass, monkeypatch):
    monkeypatch.setattr("rkpatch.verify.model_inputs.BUDGET", 0)
    model = make_model(f"({MAP} x) => ({MAP} y) {{ y = Tanh(x) }}")
    (dropped,) = with_pass(model, 'change("Tanh", lambda op, x: x * (x / x))').dropped
    assert "on zeros, y has a NaN" in dropped.why


@pytest.mark.parametrize(
    "body",
    [
        "y, mask = Dropout<is_test=1>(x)",
        "y = Clip<min=0.0, max=0.5>(x)",
        "y = BatchNormalization<is_test=1, consumed_inputs=[0,0,0,1,1]>(x, c, c, c, c)",
    ],
)
def test_an_operator_from_the_first_opsets_is_verified(body):
    model = make_model(f"(float[1,2,4,4] x) => (y) {{ {body} }}", 3, c=[1.0, 2.0])
    assert rkpatch.apply(model, target="onnx", opset=13).verification.status == "passed"
