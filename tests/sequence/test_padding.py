"""Each padding rule, against the original in ONNX Runtime at every length."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rkpatch
from rkpatch.testing import make_model
from sequence_models import CACHE_OFFSET, LENGTH_MASK, assert_agrees, noise, patched

MOST = 13
CONSTANTS = {
    **{"w": (4, 4, 3), "b": (4,), "two": (2,), "m": (4, 4), "table": (20, 4), "gate": (2, 8, 4), "rec": (2, 8, 2)},
    **{"z": [0], "o": [1], "time": [2], "back": [-1], "less": [-2], "far": [1000], "near": [-1000], "three": [3]},
    **{"i0": np.int64(0), "i1": np.int64(1), "i2": np.int64(2), "end": np.int64(-1), "five": 5.0},
    **{"both": [0, 0, 1, 0, 0, 2], "groups": [1, 2, -1], "whole": [1, 4, -1], "scales": np.float32([1, 1, 2])},
}
BODIES = {
    "softmax": "y = Softmax<axis=2>(r)",
    "log softmax": "y = LogSoftmax<axis=2>(r)",
    **{
        name: f"y = Reduce{name}<axes=[2]>(r)"
        for name in ("Mean", "Max", "Min", "L1", "L2", "Prod", "LogSumExp", "SumSquare")
    },
    "sum": "y = ReduceSum(r)",
    "argmax": "n = Neg(r) a = ArgMax<axis=2>(n) y = Cast<to=1>(a)",
    "global pools": "a = GlobalAveragePool(r) c = GlobalMaxPool(r) y = Add(a, c)",
    "cumsum": "y = CumSum<reverse=1>(r, i2)",
    "instance norm": "y = InstanceNormalization<epsilon=0.1>(r, b, b)",
    "group norm": "g = Reshape(r, groups) n = InstanceNormalization<epsilon=0.1>(g, two, two) y = Reshape(n, whole)",
    "layer norm": "y = LayerNormalization<axis=1, epsilon=0.1>(r, five)",
    "lp norm": "y = LpNormalization<axis=2>(r)",
    "conv": "y = Conv<pads=[1,1]>(r, w)",
    "strided conv": "c = Conv<pads=[2,2], strides=[3], dilations=[2]>(r, w, b) y = Softmax<axis=2>(c)",
    "valid conv": "c = Conv<strides=[2]>(r, w) y = ReduceMean<axes=[2]>(c)",
    "same conv": 'y = Conv<auto_pad="SAME_UPPER">(r, w)',
    "transposed conv": "y = ConvTranspose<strides=[2], pads=[1,0], output_padding=[1]>(r, w)",
    "max pool": "n = Neg(r) y = MaxPool<kernel_shape=[3], pads=[1,1], strides=[2]>(n)",
    "average pool": "y = AveragePool<kernel_shape=[3], pads=[1,1]>(r)",
    "pad": "y = Pad(r, both, five)",
    "reflect": 'y = Pad<mode="reflect">(r, both)',
    "edge": 'y = Pad<mode="edge">(r, both)',
    "nearest": 'y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(r, "", scales)',
    "linear": 'y = Resize<mode="linear">(r, "", scales)',
    "attention": "t = Transpose<perm=[0,2,1]>(r) s = MatMul(t, r) p = Softmax<axis=-1>(s) y = MatMul(p, t)",
    "gram": 'y = Einsum<equation="bct,bdt->bcd">(r, r)',
    "last": "y = Gather<axis=2>(r, end)",
    "tail": "y = Slice(r, back, far, time)",
    "trim": "y = Slice(r, o, back, time)",
    "every other": "y = Slice(r, z, far, time, time)",
    "reverse": "y = Slice(r, back, near, time, back)",
    "append": "f = Slice(r, z, o, time) c = Concat<axis=2>(f, r, f) y = Conv<pads=[1,1]>(c, w)",
    "positions": "s = Shape(r) n = Gather(s, i2) p = Range(i0, n, i1) e = Gather(table, p) t = Transpose(e) y = Add(r, t)",
    "count": "s = Shape(r) n = Gather(s, i2) f = Cast<to=1>(n) y = Div(r, f)",
    "triangle": "t = Transpose<perm=[0,2,1]>(r) s = MatMul(t, r) y = Trilu<upper=0>(s)",
    "nan in the padding": "q = Div(x, x) p = Mul(q, r) y = ReduceMean<axes=[2]>(p)",
    "topk": "y, i = TopK<axis=1>(r, three)",
    "one hot": "a = ArgMax<axis=1, keepdims=0>(r) y = OneHot<axis=1>(a, five, two)",
    "lstm": 't = Transpose<perm=[2,0,1]>(r) y = LSTM<hidden_size=2, direction="bidirectional">(t, gate, rec)',
    "last state": 't = Transpose<perm=[2,0,1]>(r) all, y = LSTM<hidden_size=2, direction="bidirectional">(t, gate, rec)',
}


def model_of(body):
    """`r` is not zero where `x` is."""
    used = {
        name: value for name, value in CONSTANTS.items() if any(f"{a}{name}{b}" in body for a in "( " for b in ",)")
    }
    return make_model(f"(float[1,4,T] x) => (float y) {{ r = Sigmoid(x) {body} }}", 17, **used)


def assert_right_at_every_length(body, tmp_path, target="onnx"):
    model = model_of(body)
    session, report = patched(model, tmp_path, target, max_length=MOST)
    least = report.lengths["limits"]["T"][0]
    assert least <= 4
    for length in range(least, MOST + 1):
        assert_agrees(session, model, {"x": noise(1, 4, length)})


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_a_rule(body, tmp_path):
    assert_right_at_every_length(body, tmp_path)


KEEPING = (
    "softmax",
    "cumsum",
    "instance norm",
    "conv",
    "transposed conv",
    "max pool",
    "average pool",
    "edge",
    "linear",
    "reverse",
    "append",
    "count",
)


@settings(max_examples=12)
@given(st.lists(st.sampled_from(KEEPING), min_size=2, max_size=3))
def test_rules_in_a_row_on_a_chip(tmp_path_factory, names):
    bodies = [
        re.sub(r"\b[acfnpqsty]\b(?![\w]|=)", rf"\g<0>{index}", BODIES[name])
        .replace("(r", f"({f'y{index - 1}' if index else 'r'}")
        .replace(" r,", f" {f'y{index - 1}' if index else 'r'},")
        for index, name in enumerate(names)
    ]
    assert_right_at_every_length(
        f"{' '.join(bodies)} y = Identity(y{len(names) - 1})", tmp_path_factory.mktemp("row"), "rk3588"
    )


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("[culprit] y, i = TopK<axis=2>(r, o)", "ranks along"),
        ('[culprit] y = Conv<auto_pad="SAME_UPPER", strides=[2]>(r, w)', "automatic padding"),
        (
            '[culprit] y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(r, "", scales)',
            "align_corners",
        ),
        (
            "t = Transpose<perm=[0,2,1]>(r) s = MatMul(t, r) [culprit] f = Flatten(s) y = Relu(f)",
            "merges two open axes",
        ),
    ],
)
def test_a_node_that_cannot_be_padded_is_named(body, words):
    report = rkpatch.check(model_of(body), target="rk3588", max_length=MOST)
    assert (report.ok, [(item.node, words in item.why) for item in report.obstacles]) == (False, [("culprit", True)])


def test_height_and_width_have_limits_of_their_own(tmp_path):
    text = "(float[batch,3,H,W] x) => (float[batch,4,1,1] y) { c = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w, b) y = GlobalAveragePool(c) }"
    model = make_model(text, w=(4, 3, 3, 3), b=(4,))
    session, _ = patched(model, tmp_path, max_length={"H": 8, "": 20})
    for size in ((1, 20), (8, 1), (5, 13)):
        assert_agrees(session, model, {"x": noise(1, 3, *size)})
    with pytest.raises(rkpatch.UsageError, match="'H' is 9, and the model was made for 1 to 8"):
        session.run({"x": noise(1, 3, 9, 9)})


def test_the_models_own_mask_is_used(tmp_path):
    text = """(float[1,A,4] x, float[1,C] mask) => (float[1,A,4] y) { t = Transpose<perm=[0,2,1]>(x) s = MatMul(x, t)
        off = Sub(one, mask) bias = Mul(off, low) m = Add(s, bias) p = Softmax<axis=-1>(m) y = MatMul(p, x) }"""
    model = make_model(text, one=1.0, low=-1e4)
    session, report = patched(model, tmp_path, max_length=9)
    assert [value.name for value in report.graph.inputs] == ["x", "mask"]
    assert_agrees(session, model, {"x": noise(1, 4, 4), "mask": np.float32([[1, 0, 1, 1]])})
    with pytest.raises(rkpatch.UsageError, match="needs the size"):
        session.run({"x": noise(1, 4, 4), "mask": np.ones((1, 5))})


@pytest.mark.parametrize(
    "body", ["m = ReduceMax(x) y = Sub(x, m)", "c = Conv<pads=[1,1]>(x, w, b) r = Relu(c) y = Conv<pads=[1,1]>(r, w)"]
)
@pytest.mark.parametrize("level", [-8, 8])
def test_a_leak_that_noise_does_not_show(body, level, tmp_path):
    weights = {"w": np.ones((40, 40, 3), "float32"), "b": np.full(40, -50, "float32")}
    model = make_model(f"(float[1,40,T] x) => (float[1,40,T] y) {{ {body} }}", **weights)
    assert_agrees(patched(model, tmp_path, max_length=9)[0], model, {"x": noise(1, 40, 4) + level})


def test_noise_has_both_data_and_padding():
    job = rkpatch.patch(model_of(BODIES["softmax"]), rkpatch.Options(target="onnx", max_length=MOST))
    assert MOST / 2 < job.noise["T_length"] < MOST


def test_a_limit_that_the_original_does_not_take_is_named():
    (obstacle,) = rkpatch.check(model_of(BODIES["positions"]), target="onnx", max_length=30).obstacles
    assert "the original fails at T = 30" in obstacle.why


def test_a_length_input_stays_one(tmp_path):
    session, report = patched(LENGTH_MASK, tmp_path, "rk3588", max_length=30)
    assert [value.name for value in report.graph.inputs] == ["x", "lengths"]
    for length in (1, 7, 30):
        wanted = assert_agrees(session, LENGTH_MASK, {"x": (x := noise(1, length, 8)), "lengths": np.int64([length])})
        fixed, _ = patched(LENGTH_MASK, tmp_path / "fixed", "rk3588", input_shape={"x": [1, 30, 8]})
        got = fixed.run({"x": np.concatenate([x, noise(1, 30 - length, 8)], 1), "lengths": [length]})
        np.testing.assert_allclose(got["y"][:, :length], wanted["y"], atol=1e-5)


def test_an_offset_input_needs_no_flag(tmp_path):
    session, report = patched(CACHE_OFFSET, tmp_path, "rk3588")
    assert [value.name for value in report.graph.inputs] == ["x", "cache", "at"]
    for at in (0, 17, 39):
        assert_agrees(
            session, CACHE_OFFSET, feeds := {"x": noise(1, 1, 8), "cache": noise(1, 40, 8), "at": np.int64([at])}
        )
    with pytest.raises(rkpatch.UsageError, match="made for 0 to 39"):
        session.run(feeds | {"at": [40]})


def test_a_dataset_has_its_true_lengths(cli, save, tmp_path):
    for length in (3, 9, 40):
        np.save(tmp_path / f"{length}.npy", noise(4, length))
    (tmp_path / "r.toml").write_text("max-length = 12\n")
    outcome = cli(
        "apply",
        save(model_of(BODIES["softmax"])),
        "-t",
        "rk3588",
        "--config",
        "r.toml",
        "--dataset",
        ".",
        "-o",
        "o.onnx",
    )
    assert (outcome.status, "1 samples are left out" in outcome.out, "dataset's 2 samples" in outcome.out) == (
        0,
        True,
        True,
    )
    assert cli("run", "o.onnx", "3.npy", "9.npy", "--compare", "model.onnx").status == 0


@pytest.mark.parametrize(
    ("given", "words"), [("0", "above 0"), ("many", "Write N or SYMBOL:N"), ("t:5", "choose from T")]
)
def test_a_bad_limit_is_named(given, words, cli, save):
    assert words in cli("check", save(model_of("y = Relu(r)")), "-t", "rk3588", "--max-length", given).err
