"""Small models with the changes that a session must undo."""

import numpy as np

from rkpatch.testing import make_model
from support import session

MIXED_TYPES = make_model(
    """(uint8[1,3,8,8] image, int64[1,6] ids) => (float[1,4,8,8] y, float[1,6,4] e, uint8[1,4,8,8] mask) {
    f = Cast<to=1>(image) s = Div(f, full) y = Conv(s, w) g = Gather(table, ids) e = Tanh(g)
    p = Sigmoid(y) q = Mul(p, most) mask = Cast<to=2>(q) }""",
    13, full=255.0, most=200.0, w=(4, 3, 1, 1), table=(50, 4),
)  # fmt: skip


def pixels(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def mixed_types_feeds():
    return {"image": pixels(1, 3, 8, 8), "ids": np.int64([[3, 49, 0, 7, 7, 21]])}


def boxes_then_nms(most=3):
    """Sixteen boxes side by side, each with a score from its patch of the picture."""
    text = """(float[1,3,16,16] x) => (int64[N,3] kept, float[1,1,16] scores) {
        c = Conv<strides=[4,4]>(x, w) s = Sigmoid(c) scores = Reshape(s, rows)
        kept = NonMaxSuppression(boxes, scores, most, overlap) }"""
    boxes = np.float32([[[0, left, 1, left + 1] for left in range(16)]])
    return make_model(text, 13, w=(1, 3, 4, 4), rows=[1, 1, 16], boxes=boxes, most=[most], overlap=np.float32([0.5]))


def original_outputs(model, feeds):
    reference = session(model)
    return dict(zip((value.name for value in reference.get_outputs()), reference.run(None, feeds)))


def assert_close(got, wanted, error):
    """The same names, types and shapes, and values within this share of each output's norm."""
    assert list(got) == list(wanted)
    for name, array in wanted.items():
        assert (got[name].dtype, got[name].shape) == (array.dtype, array.shape), name
        assert np.linalg.norm(got[name] - array.astype(float)) <= error * np.linalg.norm(array), name
