"""Layers whose hard cases noise never shows: guards, masks, steps and divisions."""

import math

import numpy as np

from graphs.layers import peer
from graphs.masks import ADDITIVE, FLAGS, LOWEST, MASKS

DIVISORS = (2.0, 3.0, 7.0, 10.0, 41.0, 47.0, 255.0)  # in float32, 41 * (1 / 41) and 47 * (1 / 47) are below 1
ATTENTION = "attention"  # the doc string of a Softmax whose rows may be masked
EDGE_LAYERS = []


def layer(function):
    EDGE_LAYERS.append(function)
    return function


def choose(g, condition, chosen, otherwise):
    """A Where, either way round."""
    if g.random() < 0.25:
        return g("Where", g("Not", condition), otherwise, chosen)
    return g("Where", condition, chosen, otherwise)


def at_least(g, x, floor):
    return g("Clip", x, min=floor) if g.random() < 0.5 else g("Max", x, floor)


@layer
def guarded_division(g, x, made):
    top, zero = g.choice([x, peer(g, x, made)]), 0.0
    return g.choice(
        [
            lambda: g("Where", g("Equal", x, zero), zero, g("Div", top, x)),
            lambda: g("Div", top, g("Where", g("Equal", x, zero), 1.0, x)),
            lambda: choose(g, g("Greater", g("Abs", x), 0.01), g("Div", top, x), peer(g, x, made)),
            lambda: choose(g, g("Greater", x, zero), g("Reciprocal", x), zero),
            lambda: g("Tanh", choose(g, g("Greater", ratio := g("Div", top, x), zero), ratio, zero)),
            lambda: g("Where", g("IsNaN", ratio := g("Div", x, g("Abs", x))), zero, ratio),
        ]
    )()


@layer
def guarded_function(g, x, made):
    otherwise, floor = g.choice([0.0, -1.0, x, peer(g, x, made)]), g.choice([1e-12, 1e-6, 1e-3])
    return g.choice(
        [
            lambda: choose(g, g("Greater", x, 0.0), g(g.choice(["Log", "Sqrt"]), x), otherwise),
            lambda: choose(g, g("Less", x, g.choice([0.0, 5.0])), g("Exp", x), otherwise),
            lambda: g("Where", g("Greater", x, 20.0), x, g("Log", g("Add", g("Exp", x), 1.0))),
            lambda: g("Log", at_least(g, g.choice([x, g("Mul", x, x)]), floor)),
            lambda: g("Sqrt", at_least(g, x, g.choice([0.0, floor]))),
        ]
    )()


@layer
def unit_vector(g, x, _):
    axes = [g.axis(x)]
    norm = g("ReduceL2", x, axes=axes) if g.random() < 0.6 else g("Sqrt", g("ReduceSum", g("Mul", x, x), axes=axes))
    return g.choice(
        [
            lambda: choose(g, g("Greater", norm, 0.0), g("Div", x, norm), 0.0),
            lambda: g("Div", x, at_least(g, norm, g.choice([1e-12, 1e-6]))),
            lambda: g("Div", x, g("Add", norm, 1e-6)),
        ]
    )()


@layer
def division(g, x, made):
    return g.choice(
        [
            lambda: g("Div", x, g.choice(DIVISORS)),
            lambda: g("Div", x, g.numbers.choice(DIVISORS, g.shape(x)[-1])),
            lambda: g("Div", peer(g, x, made), g("Add", g("Mul", x, x), g.choice([1e-2, 1.0]))),
            lambda: g("Div", x, g("Add", g("ReduceMax", g("Abs", x), axes=[g.axis(x)]), 1e-5)),
        ]
    )()


def fed_mask(g, kind, shape):
    return g.feed(kind, MASKS[kind].of(np.ones(shape, bool)))


def flags_as(g, dtype, shape):
    """A new input of ones and zeros, as the type that its reader needs."""
    flags = fed_mask(g, g.choice(list(FLAGS)), shape)
    if g.arrays[flags].dtype == dtype:
        return flags
    if dtype is np.bool_ and g.random() < 0.5:
        return g("Greater", flags, np.zeros((), g.arrays[flags].dtype))
    return g("Cast", flags, to=9 if dtype is np.bool_ else 1)


def masked(g, scores, is_guarded):
    """Hide keys as exporters do. With no guard, no row becomes minus infinity as a whole."""
    *lead, length, _ = g.shape(scores)
    shape = [1] * len(lead) + [g.choice((1, length)), length]
    finite = g.choice([LOWEST, -10_000.0])
    fill = g.choice([finite, -np.inf]) if is_guarded else finite
    additive = g.choice([kind for kind in ADDITIVE if is_guarded or kind != "minus_infinity"])
    causal = np.tri(length, dtype=bool)
    causal_fill = g.choice([fill, -np.inf])
    hide_padding = [
        lambda s: g("Add", s, fed_mask(g, additive, shape)),
        lambda s: g("Add", s, fed_mask(g, additive, shape)),
        lambda s: g("Add", s, g("Mul", g("Sub", 1.0, flags_as(g, np.float32, shape)), finite)),
        lambda s: g("Add", s, g("Where", flags_as(g, np.bool_, shape), 0.0, fill)),
        lambda s: choose(g, flags_as(g, np.bool_, shape), s, fill),
    ]
    hide_future = [
        lambda s: g("Add", s, np.where(causal, 0, causal_fill)),
        lambda s: g("Where", causal, s, causal_fill),
    ]
    for ways in g.choice([[hide_padding], [hide_padding], [hide_future], [hide_padding, hide_future]]):
        scores = g.choice(ways)(scores)
    return scores


@layer
@layer
def masked_attention(g, x, _):
    *lead, _, width = g.shape(x)
    if lead[0] != 1:
        raise ValueError("a mask has the batch on its first axis")
    queries = g("Tanh", g("MatMul", x, g.normal(width, width)))  # on loud input too, -10000 must hide a key
    scores = g("MatMul", queries, g("Transpose", x, perm=[*range(len(lead)), len(lead) + 1, len(lead)]))
    is_guarded, temperature = g.random() < 0.5, math.sqrt(width)
    if g.random() < 0.7:
        scores = masked(g, g("Div", scores, temperature), is_guarded)
    else:
        scores = g("Div", masked(g, scores, is_guarded), temperature)
    weights = g("Softmax", scores, axis=len(lead) + 1)
    g.nodes[-1].doc_string = ATTENTION
    if is_guarded:
        weights = g("Where", g("IsNaN", weights), 0.0, weights)
    return g("MatMul", weights, x) if g.random() < 0.7 else weights


@layer
def masked_pooling(g, x, _):
    batch, *_ = shape = g.shape(x)
    if batch != 1:
        raise ValueError("a mask has the batch on its first axis")
    axis = g.axis(x) % len(shape)
    along = [size if index == axis else 1 for index, size in enumerate(shape)]
    if g.random() < 0.3:
        return choose(g, flags_as(g, np.bool_, along), x, 0.0)
    flags = flags_as(g, np.float32, along)
    total, count = g("ReduceSum", g("Mul", x, flags), axes=[axis]), g("ReduceSum", flags, axes=[axis])
    if g.random() < 0.5:
        return g("Div", total, at_least(g, count, g.choice([1e-9, 1.0])))
    return choose(g, g("Greater", count, 0.0), g("Div", total, count), 0.0)


def before_a_step(g, x):
    """A result that is often a whole number, and that another way to compute it would miss by a bit."""
    if g.random() < 0.4:
        x = g(g.choice(["Floor", "Round"]), g("Mul", x, g.choice([8.0, 100.0])))
    return g.choice(
        [
            lambda: x,
            lambda: g("Div", x, g.choice(DIVISORS)),
            lambda: g("Div", x, g.choice(DIVISORS)),
            lambda: g("Pow", g.choice([2.0, 3.0]), g("Clip", x, min=-4.0, max=6.0)),
            lambda: g("Pow", g("Abs", x), g.choice([0.5, 2.0, 3.0])),
            lambda: g("ReduceMean", x, axes=[g.axis(x)]),
        ]
    )()


@layer
@layer
def rounding(g, x, _):
    x = before_a_step(g, x)
    return g.choice(
        [
            lambda: g(g.choice(["Floor", "Ceil", "Round", "Sign"]), x),
            lambda: g(g.choice(["Floor", "Ceil", "Round", "Sign"]), x),
            lambda: g("Cast", g("Cast", x, to=g.choice([6, 7])), to=1),
            lambda: g("Mod", x, g.choice(DIVISORS), fmod=1),
            lambda: g("Cast", g("Mod", g("Cast", x, to=7), int(g.choice(DIVISORS))), to=1),
        ]
    )()


@layer
def comparison(g, x, made):
    y = before_a_step(g, x)
    other = g.choice([0.0, 1.0, 2.0, peer(g, y, made), g("ReduceMax", y, axes=[g.axis(y)])])
    holds = g(g.choice(["Equal", "Greater", "Less", "GreaterOrEqual", "LessOrEqual"]), y, other)
    return g("Cast", holds, to=1) if g.random() < 0.5 else choose(g, holds, y, peer(g, y, made))
