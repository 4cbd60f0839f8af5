"""`rkpatch.bounds` is sound: on a random network, ONNX Runtime computes nothing that the bounds rule out."""

import numpy as np
import pytest

import rkpatch
from graphs.grown import grow
from graphs.reference import Reference
from graphs.samples import samples

ASSUMED = 1e18  # the analysis promises nothing once a sum or a product of data is larger
SUMS_AND_PRODUCTS = {"MatMul", "Mul", "Pow", "ReduceProd", "ReduceSumSquare"}


def breaches(array, bounds):
    numbers = array.astype(float)
    finite = numbers[np.isfinite(numbers)]
    if (outside := numbers[(numbers < bounds.low) | (numbers > bounds.high)]).size:
        yield f"{outside[0]} is outside"
    if np.isnan(numbers).any() and not bounds.may_be_nan:
        yield "it has a NaN"
    if bounds.is_whole and (finite % 1).any():
        yield "it has a fraction"


def is_past_the_assumption(value, arrays, bounds):
    is_product = value.producer and value.producer.op in SUMS_AND_PRODUCTS
    return is_product and not bounds.is_bounded and (np.abs(arrays[value.name]) > ASSUMED).any()


def unsound_bounds(seed):
    """For each sample, the first tensor that breaks its bounds."""
    model = grow(seed)
    graph, reference = rkpatch.to_graph(model), Reference(model)
    for node in graph.nodes:
        rkpatch.infer(node)
    values = [
        *(value for value in graph.inputs if value.readers),
        *(value for node in graph.nodes for value in node.writes),
    ]
    for kind, sample in samples(model, seed).items():
        arrays = reference.tensors(sample)
        for value in values:
            bounds = rkpatch.bounds(value)
            if breach := next(breaches(arrays[value.name], bounds), None):
                if not is_past_the_assumption(value, arrays, bounds):
                    yield f"{kind}: {value.producer or value.name}: {breach}; {bounds}"
                break


@pytest.mark.parametrize("seed", range(100))
def test_every_tensor_lies_within_its_bounds(seed):
    assert not list(unsound_bounds(seed))
