import numpy as np
import pytest

import rkpatch
from rkpatch.testing import make_model
from rkpatch_quantize import Output
from rkpatch_quantize.accuracy import measures
from rkpatch_quantize.accuracy.recognition import recognize


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def logits(rng, *shape):
    """One class leads the rest by an exponential distance."""
    x = rng.standard_normal(shape)
    np.put_along_axis(x, x.argmax(-1)[..., None], np.sort(x)[..., -2:-1] + rng.exponential(3, (*shape[:-1], 1)), -1)
    return x


def anchors(rng):
    scores = np.where(rng.random((1, 8, 200)) < 0.01, rng.random((1, 8, 200)), 0.001)
    return np.concatenate([rng.uniform(10, 600, (1, 4, 200)), scores], 1)


def frames(rng):
    x = logits(rng, 1, 30, 40)
    x[:, ::2, 0] += 12
    return softmax(2 * x)


def measure_for(make, last="MatMul", name="y"):
    rng = np.random.default_rng(0)
    body = f"{name} = {last}(x{', x' * (last == 'MatMul')})"
    (value,) = rkpatch.load(make_model(f"(float[2,2] x) => (float[2,2] {name}) {{ {body} }}")).outputs
    return recognize(Output(value, [make(rng) for _ in range(20)]))


def loss(measure, pairs):
    lost, total = np.sum([measure.compare(*pair) for pair in pairs], 0)
    return lost / total


@pytest.mark.parametrize(
    ("make", "last", "kind"),
    [
        (lambda rng: logits(rng, 1, 1000), "MatMul", measures.TopClass),
        (lambda rng: logits(rng, 1, 2), "MatMul", measures.TopClass),
        (lambda rng: logits(rng, 1, 8, 6000) - 100, "MatMul", measures.TopClass),
        (lambda rng: softmax(logits(rng, 1, 10)), "Softmax", measures.TopProbability),
        (lambda rng: softmax(rng.standard_normal((1, 5, 9, 9)), 1), "Softmax", measures.TopProbability),
        (frames, "Softmax", measures.Transcript),
        (anchors, "Sigmoid", measures.Detections),
        (lambda rng: anchors(rng).swapaxes(1, 2), "Sigmoid", measures.Detections),
        (lambda rng: 1 / (1 + np.exp(30 * rng.standard_normal((1, 1, 16, 16)))), "Sigmoid", measures.Overlap),
        (lambda rng: rng.standard_normal((1, 512)), "MatMul", measures.Direction),
        (lambda rng: rng.exponential(size=(1, 512)) ** 2, "Relu", measures.Direction),
        (lambda rng: rng.random((1, 3, 16, 16)), "Sigmoid", measures.Deviation),
        (lambda rng: rng.random((1, 1)), "Sigmoid", measures.Deviation),
        (lambda rng: rng.random((1, 1, 16, 16)) / 20, "Relu", measures.Deviation),
        (lambda rng: rng.random((1, 8, 200)) / 20, "Relu", measures.Deviation),
        (lambda rng: rng.random((1, 8)) + 8 * np.eye(1, 8), "MatMul", measures.Deviation),
        (lambda rng: rng.integers(0, 256, (1, 3, 8, 8), np.uint8), "Cast<to=2>", measures.Deviation),
        (lambda rng: rng.integers(0, 9, (1, 5)), "Abs", measures.Labels),
    ],
)
def test_an_output_is_judged_by_its_task(make, last, kind):
    assert type(measure_for(make, last)) is kind


def test_a_name_tells_logits_that_the_graph_does_not():
    assert type(measure_for(lambda rng: logits(rng, 1, 4, 50), "Tanh", "logits")) is measures.TopClass


@pytest.mark.parametrize("noise", [0.1, 0.3])
@pytest.mark.parametrize("last", ["MatMul", "Softmax"])
def test_twenty_samples_foretell_how_often_the_top_class_changes(last, noise):
    rng, finish = np.random.default_rng(1), softmax if last == "Softmax" else np.asarray
    wanted = logits(rng, 20_000, 1, 10)
    got = wanted + noise * rng.standard_normal(wanted.shape)
    truth = (got.argmax(-1) != wanted.argmax(-1)).mean()
    measure = measure_for(lambda rng: finish(logits(rng, 1, 10)), last)
    pairs = list(zip(finish(got[:400]), finish(wanted[:400])))
    estimates = [loss(measure, pairs[start : start + 20]) for start in range(0, 400, 20)]
    assert truth / 3 < min(estimates) <= max(estimates) < truth * 2.5


def test_a_ruined_language_model_fails_behind_a_fine_cosine():
    rng = np.random.default_rng(2)
    wanted = logits(rng, 1, 8, 6000) - 100
    got = wanted + 5 * rng.standard_normal(wanted.shape)
    assert np.vdot(got, wanted) / np.linalg.norm(got) / np.linalg.norm(wanted) > 0.99
    measure = measure_for(lambda rng: logits(rng, 1, 8, 6000) - 100)
    assert loss(measure, [(got, wanted)]) > 0.5
    assert measure.figures(got, wanted)["divergence"] > 1
    assert loss(measure, [(wanted + 7, wanted)]) == pytest.approx(0, abs=1e-9)


def test_a_frame_counts_only_if_it_would_change_the_text():
    def line(*rows):
        return np.array([rows], float)

    sure, doubtful, flipped = [0, 1, 0], [0.45, 0.55, 0], [0.55, 0.45, 0]
    measure = measures.Transcript(blank=0)
    assert measure.compare(line(sure, flipped), line(sure, doubtful))[0] == 0
    assert measure.compare(line([1, 0, 0], flipped), line([1, 0, 0], doubtful))[0] == pytest.approx(0.1)


def test_detections_that_vanish_appear_or_move_are_lost():
    wanted, measure = anchors(np.random.default_rng(3)), measure_for(anchors, "Sigmoid")
    boxes, scores = np.split(wanted, [4], 1)
    for got in ([boxes, 0 * scores], [boxes, scores + 0.3], [2 * boxes, scores]):
        assert loss(measure, [(np.concatenate(got, 1), wanted)]) > 0.5
    assert loss(measure, [(wanted * 1.01, wanted)]) < 0.03


def test_an_offset_does_not_hide_an_error():
    rng = np.random.default_rng(4)
    wanted = 8 + rng.standard_normal((1, 4, 8, 8))
    assert loss(measures.Deviation(), [(np.full_like(wanted, 8), wanted)]) > 0.9
