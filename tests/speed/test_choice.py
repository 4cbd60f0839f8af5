"""Which faster forms the engine keeps."""

import numpy as np
import pytest

import rkpatch
from graphs.formulas import inferred
from support import random_feeds, session

PATCHES = inferred((1, 3, 224, 224), "y = Conv<strides=[16,16]>(x, w)", w=(192, 3, 16, 16))
SPLIT = "c = Conv{}(x, w) r = Relu(c) a, b = Split<axis=1, num_outputs=2>(r) t = Tanh(a) y = Mul(t, b)"


def fired(model, target="rk3588", **options):
    return {name for each in rkpatch.apply(model, target=target, **options).rewrites for name in each.rules}


def test_a_patch_embedding_gets_faster_and_keeps_its_values():
    report, feeds = rkpatch.apply(PATCHES, target="rk3588"), random_feeds(PATCHES)
    assert report.time.after.ms < report.time.before.ms / 10
    assert all(each.error is not None for each in report.rewrites)
    np.testing.assert_allclose(*(session(m).run(None, feeds)[0] for m in (report.to_onnx(), PATCHES)), atol=1e-4)


def test_skip_speed_leaves_the_model_and_keeps_the_estimate():
    report = rkpatch.apply(PATCHES, target="rk3588", skip=["speed"])
    assert not report.rewrites and report.estimated_ms == report.time.before.ms > 5


def test_a_target_with_no_timer_gets_no_faster_form():
    assert not fired(PATCHES, "onnx")


def test_a_form_is_kept_only_where_it_pays():
    assert fired(inferred((1, 64, 80, 80), SPLIT.format(""), w=(64, 64, 1, 1))) == {"split_into_convs"}
    # Half of 16 channels takes the NPU as long as all of them.
    assert not fired(inferred((1, 256, 80, 80), SPLIT.format("<pads=[1,1,1,1]>"), w=(16, 256, 3, 3)))


def test_a_model_that_would_gain_next_to_nothing_keeps_its_bits():
    body = "t = Mul(x, k) c = Conv<pads=[1,1,1,1]>(t, w) y = Conv(c, v)"
    assert fired(inferred((1, 4, 64, 64), body, k=0.5, w=(512, 4, 3, 3), v=(4, 512, 2, 2)))
    assert not fired(inferred((1, 4, 64, 64), body, k=0.5, w=(512, 4, 3, 3), v=(512, 512, 3, 3)))


def test_partial_sums_are_not_made_for_int8():
    body = 'r = Resize(x, "", s) t = Tanh(r) j = Concat<axis=1>(r, t) y = Conv(j, w)'
    model = inferred((1, 128, 40, 40), body, s=[1.0, 1.0, 2.0, 2.0], w=(32, 256, 1, 1))
    assert fired(model) == {"concat_as_sum_of_convs"}
    assert not fired(model, precision="int8")


@pytest.mark.parametrize(("result", "fate"), [("op.Abs(op.Abs(op.Abs(x))) * 4.0", "slower"), ("x * 4.0", "fires"), ("x * 5.0", "dropped")])  # fmt: skip
def test_a_third_party_rule_may_read_past_its_pattern_and_is_verified(result, fate, tmp_path):
    (plugin := tmp_path / "twice.py").write_text(f"""
import rkpatch

@rkpatch.rule("Add(a, a)", for_speed=True)
def twice(op, node, a):
    "4 x"
    x = a.node.inputs[0]
    return {result}

@rkpatch.hookimpl
def rkpatch_rules():
    return [twice]
""")
    report = rkpatch.apply(inferred((1, 8, 64, 64), "a = Add(x, x) y = Add(a, a)"), target="rk3588", plugin=[plugin])
    assert (bool(report.rewrites), bool(report.dropped)) == (fate == "fires", fate == "dropped")
