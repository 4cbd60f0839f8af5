"""Inputs for a random network: noise, and the ordinary inputs that noise never is."""

import numpy as np

from graphs.edge_layers import DIVISORS
from graphs.masks import mask_of


def noise(rng, shape):
    return rng.uniform(-2, 2, shape)


def multiples(rng, shape):
    return rng.integers(-2, 4, shape) * rng.choice(DIVISORS[:-1], shape)


def padded(rng, shape):
    return noise(rng, shape) * (rng.random((*shape[:-1], 1)) < 0.5)


def all_visible(_, shape):
    return np.ones(shape, bool)


def none_visible(_, shape):
    return np.zeros(shape, bool)


def right_padded(_, shape):
    return np.arange(np.prod(shape)).reshape(shape) % max(shape) < (max(shape) + 1) // 2


def left_padded(rng, shape):
    """In a square mask the padding's own rows are hidden too."""
    is_visible = np.flip(right_padded(rng, shape))
    return is_visible & is_visible.swapaxes(-1, -2) if shape[-1] == shape[-2] else is_visible


def scattered(rng, shape):
    return rng.random(shape) < 0.6


# For each sample: what the data inputs hold, and which keys the masks show.
SAMPLES = {
    "noise": (noise, all_visible),
    "noise, padded on the right": (noise, right_padded),
    "noise, padded on the left": (noise, left_padded),
    "padded rows": (padded, left_padded),
    "only padding": (noise, none_visible),
    "zeros": (lambda _, shape: np.zeros(shape), right_padded),
    "ones": (lambda _, shape: np.ones(shape), all_visible),
    "equal values": (lambda rng, shape: np.full(shape, rng.uniform(-2, 2)), scattered),
    "small whole numbers": (lambda rng, shape: rng.integers(-3, 7, shape), scattered),
    "large whole numbers": (multiples, all_visible),
    "halves": (lambda rng, shape: rng.integers(-5, 6, shape) / 2, right_padded),
    "ties": (noise, scattered),
    "quiet": (lambda rng, shape: noise(rng, shape) * 1e-3, right_padded),
    "loud": (lambda rng, shape: noise(rng, shape) * 60, right_padded),  # Exp overflows at 89
}


def samples(model, seed):
    """Each sample by its name."""
    rng = np.random.default_rng(seed)
    shapes = {item.name: [dim.dim_value for dim in item.type.tensor_type.shape.dim] for item in model.graph.input}
    found = {
        kind: {name: _array(name, shape, rng, *makers) for name, shape in shapes.items()}
        for kind, makers in SAMPLES.items()
    }
    if "z" in shapes:
        found["ties"]["z"] = found["ties"]["x"]
    else:
        found["ties"]["x"] = rng.choice(noise(rng, 3), shapes["x"]).astype(np.float32)
    return found


def _array(name, shape, rng, data, visibility):
    if not (mask := mask_of(name)):
        return data(rng, shape).astype(np.float32)
    if not mask.hides_whole_rows:
        return mask.of(visibility(rng, shape) | (np.arange(shape[-1]) == 0))
    return mask.of(visibility(rng, shape))
