import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rkpatch
from graphs.grown import grow
from graphs.samples import samples
from quantizing import ACUITY, ROCKCHIP, exported, quantized, samples_for, trial_of, uneven
from rkpatch.testing import make_model
from rkpatch_quantize.rewrites.bias_correction import correct_biases
from rkpatch_quantize.rewrites.channel_groups import channel_groups
from rkpatch_quantize.rewrites.clipping import clip_by_effect, clip_ranges
from rkpatch_quantize.rewrites.equalization import equalize
from rkpatch_quantize.rewrites.masks import shrink_masks
from rkpatch_quantize.rewrites.openings import open_embeddings, open_gates
from rkpatch_quantize.rewrites.weight_rounding import round_weights
from rkpatch_quantize.simulation.weights import Weights
from support import assert_same_values, session

SILU = "g = Sigmoid(a) r = Mul(a, g)"
# Each turns {x} into {y}, both of [1,4,4,4].
STEPS = [
    "{y} = Conv({x}, w, b)",
    "{y} = Conv<group=2, pads=[1,1,1,1]>({x}, grouped)",
    "{y} = ConvTranspose<group=2, pads=[1,1,1,1]>({x}, grouped, b)",
    "{y} = MatMul({x}, m)",
    "{y} = Relu({x})",
    "{y} = PRelu({x}, c)",
    "{y} = Tanh({x})",
    "{y} = Clip({x}, , k)",
    "{y} = Add({x}, k)",
    "{y} = Add({x}, b)",
    "{y} = Sub(c, {x})",
    "{y} = Mul({x}, c)",
    "{y} = Mul({x}, k)",
    "{y} = Mul({x}, {x})",
    "{y} = Add({x}, t0)",
    "{y} = Max({x}, t0)",
    "{y}g = GlobalAveragePool({x}) {y}c = Conv({y}g, w) {y}s = Sigmoid({y}c) {y} = Mul({x}, {y}s)",
    "{y}m = ReduceMean<axes=[1]>({x}) {y} = Add({x}, {y}m)",
    "{y}m = ReduceMean<axes=[2]>({x}) {y} = Sub({x}, {y}m)",
    "{y} = Transpose<perm=[0,2,3,1]>({x})",
    "{y}f = Reshape({x}, flat) {y} = Reshape({y}f, square)",
    "{y}j = Concat<axis=2>({x}, {x}) {y} = MaxPool<kernel_shape=[2,1], strides=[2,1]>({y}j)",
    "{y} = LayerNormalization({x}, b, b)",
    "{y} = InstanceNormalization({x}, b, b)",
]


def chain(steps):
    body = " ".join(step.format(x=f"t{i}", y=f"t{i + 1}") for i, step in enumerate(steps))
    text = f"(float[1,4,4,4] x) => (float[1,4,4,4] y) {{ t0 = Conv(x, w, b) {body} y = Conv(t{len(steps)}, w) }}"
    weights = {"w": (4, 4, 1, 1), "grouped": (4, 2, 3, 3), "m": (4, 4), "b": (4,), "c": (4, 1, 1), "k": 0.5}
    return make_model(text, 17, **weights, flat=[1, 4, 16], square=[1, 4, 4, 4])


def rescale_at_random(graph):
    rng, count = np.random.default_rng(0), 0
    for count, group in enumerate(channel_groups(graph), 1):  # noqa: B007
        value, axis = next(iter(group.axes.items()))
        group.rescale(rng.uniform(0.3, 3, value.shape[axis]))
    return count


def constant(model, name):
    return next(value for value in model.graph.values() if value.name == name)


@pytest.mark.parametrize("step", STEPS)
def test_rescaling_channels_changes_no_output(step):
    for before in (STEPS[4], STEPS[3]):
        graph = quantized(model := chain([before, step])).graph
        rescale_at_random(graph)
        assert_same_values(model, rkpatch.to_model(graph))


@given(st.lists(st.sampled_from(STEPS), min_size=2, max_size=6))
def test_nor_does_it_in_a_longer_chain(steps):
    graph = quantized(model := chain(steps)).graph
    rescale_at_random(graph)
    (sample,) = samples_for(model, 1)
    got, wanted = (session(each).run(None, sample)[0] for each in (rkpatch.to_model(graph), model))
    np.testing.assert_allclose(got, wanted, atol=1e-3 * np.abs(wanted).max())


@pytest.mark.parametrize(("step", "groups"), [(STEPS[4], 1), (STEPS[16], 1), (STEPS[6], 0), (STEPS[13], 0)])
def test_a_group_ends_at_what_does_not_scale(step, groups):
    assert rescale_at_random(quantized(chain([step])).graph) == groups


@pytest.mark.parametrize("arithmetic", [ROCKCHIP, ACUITY])
def test_equalisation_cures_a_loud_channel(arithmetic):
    model, trial = quantized(uneven(), arithmetic), trial_of(uneven())
    even = equalize(model)
    assert trial.excess(even) < trial.excess(model) / 4
    assert_same_values(uneven(), exported(even))


def test_outliers_of_a_layer_norm_move_into_the_weights():
    text = "(float[1,9,16] x) => (float[1,9,16] y) { n = LayerNormalization(x, g, b) y = MatMul(n, w) }"
    gains = np.array([200.0] + [1] * 15)
    network = make_model(
        text, 17, g=gains, b=(16,), w=np.random.default_rng(0).standard_normal((16, 16)) / gains[:, None]
    )
    model, trial = quantized(network), trial_of(network)
    even = equalize(model)
    assert trial.excess(even) < trial.excess(model) / 4
    assert_same_values(network, exported(even))


@pytest.mark.parametrize("activation", ["r = HardSwish(a)", SILU, "g = HardSigmoid(a) r = Mul(g, a)"])
def test_a_gate_is_opened_for_equalisation(activation):
    network = uneven(activation, loudness=30, depth=1)
    model, trial = quantized(network, ACUITY), trial_of(network)
    assert open_gates(model, {"another"}) is None
    opened = open_gates(model, {"r"})
    assert trial.excess(opened) < trial.excess(equalize(model) or model) / 2
    got, wanted = session(exported(opened)).run(None, trial.samples[0])[0], trial.wanted[0][0]
    np.testing.assert_allclose(got, wanted, atol=0.01)


@pytest.mark.parametrize(("addend", "opens"), [((1, 16, 8), True), ((8,), False)])
def test_an_embedding_is_opened_after_its_positions(addend, opens):
    text = """(float[1,3,16,16] x) => (float[1,16,8] y) { c = Conv<strides=[4,4]>(x, w) f = Reshape(c, flat)
        t = Transpose<perm=[0,2,1]>(f) a = Add(t, p) y = Tanh(a) }"""
    weights = np.random.default_rng(0).standard_normal((8, 3, 4, 4)) * np.reshape([9] + [0.1] * 7, (8, 1, 1, 1))
    network = make_model(text, 17, w=weights, flat=[1, 8, 16], p=addend)
    opened = open_embeddings(quantized(network), {"c"})
    assert (opened is not None) == opens
    if opened:
        peaks = opened.channels[constant(opened, "c")].peaks
        assert peaks.max() < 30 * peaks.min()
        assert_same_values(network, exported(opened))


def attention(ending, sharpness=1.0):
    text = f"""(float[1,6,6] x, float[1,1,6] seen) => (float[1,6,6] y) {{
        c = Greater(seen, zero) mask = Where(c, zero, lowest) s = Mul(x, k) a = Add(s, mask) {ending} }}"""
    network = make_model(text, 17, zero=0.0, lowest=np.finfo("float32").min, k=sharpness)
    return network, [sample | {"seen": np.float32([[[1, 1, 1, 1, 0, 0]]])} for sample in samples_for(network, 6)]


@pytest.mark.parametrize("sharpness", [1.0, 40.0])
@pytest.mark.parametrize("is_padded", [True, False])
def test_a_mask_shrinks_as_far_as_the_scores_allow(sharpness, is_padded):
    network, feeds = attention("y = Softmax(a)", sharpness)
    seen = feeds if is_padded else [sample | {"seen": np.ones((1, 1, 6), "float32")} for sample in feeds]
    shrunk, trial = shrink_masks(quantized(network, ACUITY, seen)), trial_of(network, feeds)
    model = quantized(network, ACUITY, feeds)
    assert -2 * sharpness - 12 < constant(shrunk, "lowest").values < -sharpness - 12
    assert not is_padded or trial.excess(shrunk) < trial.excess(model) / 5
    assert_same_values(network, exported(shrunk), feeds[1])


@pytest.mark.parametrize(
    ("ending", "sharpness"), [("y = Tanh(a)", 1.0), ("y = Softmax(a)", 900.0), ("b = Mul(a, k) y = Softmax(b)", 0.01)]
)
def test_other_huge_numbers_stay(ending, sharpness):
    network, feeds = attention(ending, sharpness)
    assert shrink_masks(quantized(network, ACUITY, feeds)) is None


@pytest.mark.parametrize("arithmetic", [ROCKCHIP, ACUITY])
@pytest.mark.parametrize(
    ("layer", "shape", "weights"),
    [
        ("y = Conv<pads=[1,1,1,1], strides=[1,2]>(x, w, b)", (1, 8, 16, 16), (8, 8, 3, 3)),
        ("y = Conv<group=2, dilations=[2]>(x, w)", (1, 8, 200), (8, 4, 5)),
        ("p = MatMul(x, w) y = Add(p, b)", (1, 300, 40), (40, 8)),
        ("y = Gemm<transB=1>(x, w, b)", (300, 40), (8, 40)),
    ],
)
def test_careful_rounding_beats_the_nearest_step_and_survives_the_compiler(layer, shape, weights, arithmetic):
    network = make_model(f"(float{list(shape)} x) => (y) {{ {layer} }}", 17, w=weights, b=(8,))
    rng = np.random.default_rng(0)
    feeds = [
        {"x": np.float32(1 + rng.standard_normal(shape).cumsum(-1) / 5)} for _ in range(16)
    ]  # neighbours are alike
    model, trial = quantized(network, arithmetic, feeds[:12]), trial_of(network, feeds[12:])
    tuned, sites = round_weights(model), [constant(model, "w")]
    assert trial.excess_from(tuned, sites) < 0.6 * trial.excess_from(model, sites)
    rows = Weights.of(tuned.export(sites).nodes[0]).rows()
    np.testing.assert_allclose(arithmetic.round_weights(rows), rows, atol=1e-5)
    assert_same_values(network, exported(tuned), feeds[0])  # a wide layer keeps its own weights


def test_weights_are_not_rounded_without_patches():
    network = make_model("(float[1,4,4,4] x) => (y) { y = ConvTranspose(x, w) }", w=(4, 4, 2, 2))
    assert round_weights(quantized(network)) is None


@pytest.mark.parametrize("between", ["p = Identity(r)", "p = GlobalAveragePool(r)"])
def test_a_bias_takes_up_the_mean_error_of_a_quiet_channel(between):
    text = f"(float[1,2,8,8] x) => (y) {{ r = Conv(x, w, b) {between} y = Conv(p, v, c) }}"
    first, second = np.reshape([100.0, 0, 0, 0.01], (2, 2, 1, 1)), np.reshape([0, 1.0], (1, 2, 1, 1))
    network = make_model(text, w=first, b=[0, 0.3], v=second, c=[0.0])
    model, trial = quantized(network), trial_of(network)
    sites = [constant(model, "r")]
    assert trial.excess_from(correct_biases(model), sites) < trial.excess_from(model, sites) / 10


def test_no_bias_is_corrected_where_there_is_none():
    assert correct_biases(quantized(make_model("(float[1,4] x) => (y) { y = MatMul(x, w) }", w=(4, 4)))) is None


def test_a_rare_extreme_is_clipped_but_no_output_is():
    network = make_model("(float[1,1,400,400] x) => (y, z) { r = Neg(x) y = Tanh(r) z = Abs(x) }")
    feeds = samples_for(network, 6)
    feeds[1]["x"][0, 0, 0, 0] = 50
    model = quantized(network, samples=feeds)
    clipped = clip_ranges(model)
    assert [value.name for value in clipped.clipping] == ["r"]
    sites, trial = [constant(model, "r")], trial_of(network)
    assert trial.excess_from(clipped, sites) < trial.excess_from(model, sites) / 10


def test_what_the_next_layer_ignores_is_clipped_by_effect():
    network = make_model("(float[1,99] x) => (y) { r = Mul(x, k) y = Sigmoid(r) }", k=90.0)
    model, trial = quantized(network), trial_of(network)
    sites = [constant(model, "r")]
    clipped = clip_by_effect(model, sites, lambda candidate, value: trial.excess_from(candidate, [value]))
    assert min(clipped.clipping[sites[0]]) < 0.75
    assert trial.excess_from(clipped, sites) < trial.excess_from(model, sites)


def test_pixels_that_fall_between_steps_are_rounded_one_way():
    network = make_model("(float[1,128] x) => (y) { y = Neg(x) }")
    halves = np.float32((np.arange(256) - 127.5) / 127.5)
    model = clip_ranges(quantized(network, samples=[{"x": halves[None, 128:]}, {"x": halves[None, :128]}]))
    assert np.ptp(np.diff(model.rounders[model.graph.inputs[0]](halves[128:]))) < 1e-5


@pytest.mark.parametrize("seed", range(20))
def test_every_rewrite_takes_a_random_network(seed):
    network = grow(seed)
    feeds = list(samples(network, seed).values())[:4]
    with np.errstate(all="ignore"):
        model = quantized(network, (ROCKCHIP, ACUITY)[seed % 2], feeds)
        for rewrite in (equalize, round_weights, clip_ranges, correct_biases):
            model = rewrite(model) or model
        rounded = model.simulator.run(feeds[0], model.rounding(model.sites))
    for got, simulated, wanted in zip(
        *(session(exported(model)).run(None, feeds[0]), rounded, session(network).run(None, feeds[0]))
    ):
        assert simulated.shape == wanted.shape
        np.testing.assert_allclose(got, wanted, rtol=1e-2, atol=1e-3 * np.abs(np.nan_to_num(wanted)).max())
