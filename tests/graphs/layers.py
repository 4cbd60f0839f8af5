"""The everyday layers of the random networks. Each takes the growth, a tensor, and all tensors made so far."""

import math

import numpy as np

LAYERS = []


def layer(function):
    LAYERS.append(function)
    return function


def peer(g, x, made):
    """Something to combine `x` with: an earlier tensor, or a weight that broadcasts."""
    alike = [y for y in made if g.shape(y) == g.shape(x)]
    shape = [g.choice((1, size)) for size in g.shape(x)][g.randint(0, len(g.shape(x))) :]
    return g.choice(alike) if g.random() < 0.5 else g.normal(*shape)


def positive(g, x):
    return g("Add", g("Abs", x), 0.5)


@layer
@layer
def activation(g, x, _):
    plain = "Relu Sigmoid Tanh Softsign Softplus HardSwish Mish Erf Neg Abs Sin Cos Atan Asinh Identity Gelu"
    with_alpha = "LeakyRelu Elu Celu Selu HardSigmoid"
    op = g.choice(f"{plain} {with_alpha}".split())
    return g(op, x, **g.maybe(alpha=g.uniform(0.1, 2)) if op in with_alpha.split() else {})


@layer
def function_of_a_range(g, x, _):
    if g.random() < 0.5:
        return g(g.choice(["Log", "Sqrt", "Reciprocal"]), positive(g, x))
    return g(g.choice(["Exp", "Sinh", "Cosh", "Tan", "Asin", "Acos", "Atanh"]), g("Mul", g("Tanh", x), 0.9))


@layer
def clip(g, x, _):
    return g("Clip", x, **g.maybe(min=-g.random(), max=g.random()))


@layer
@layer
def arithmetic(g, x, made):
    op = g.choice(["Add", "Sub", "Mul", "Max", "Min", "Sum", "Mean", "PRelu", "Div", "Pow"])
    if op == "Pow":
        return g(op, x, float(g.randint(2, 3))) if g.random() < 0.5 else g(op, positive(g, x), g.uniform(-2, 2))
    if op == "PRelu":  # only its slope may broadcast
        return g(op, x, peer(g, x, made))
    return g(op, peer(g, x, made), positive(g, x)) if op == "Div" else g(op, *g.sample([x, peer(g, x, made)], 2))


@layer
def choice_by_a_mask(g, x, made):
    mask = g(g.choice(["Greater", "Less", "GreaterOrEqual", "LessOrEqual"]), x, g.uniform(-0.5, 0.5))
    if g.random() < 0.4:
        mask = g(g.choice(["And", "Or", "Xor"]), g("Not", mask), g("Less", x, g.uniform(-0.5, 0.5)))
    return g("Where", mask, x, peer(g, x, made)) if g.random() < 0.7 else g("Mul", g("Cast", mask, to=1), x)


def window(g, x):
    kernel = [min(g.randint(1, 3), size) for size in g.shape(x)[2:]]
    padding = [
        {"pads": [g.randrange(taps) for taps in kernel * 2]},
        {"auto_pad": g.choice(["SAME_UPPER", "SAME_LOWER"])},
    ]
    return {"kernel_shape": kernel, **g.choice([*padding, {}]), **g.maybe(strides=[g.randint(1, k) for k in kernel])}


@layer
@layer
def convolution(g, x, _):
    taps, channels = window(g, x), g.shape(x)[1]
    kernel, group = taps["kernel_shape"], g.choice((1, 1, 2, channels))
    count = group * g.randint(1, 3)
    taps |= {} if "auto_pad" in taps else g.maybe(dilations=[g.randint(1, 2) for _ in kernel])
    op, shape = g.choice(2 * [("Conv", (count, channels // group))] + [("ConvTranspose", (channels, count // group))])
    return g(op, x, g.normal(*shape, *kernel), group=group, **taps, **g.maybe(B=g.normal(count)))


@layer
def pooling(g, x, _):
    op = g.choice(["MaxPool", "AveragePool", "LpPool", "GlobalAveragePool", "GlobalMaxPool"])
    options = {} if "Global" in op else window(g, x) | g.maybe(ceil_mode=1)
    return g(op, x, **options, **g.maybe(count_include_pad=1) if op == "AveragePool" else {})


@layer
def normalization(g, x, _):
    _, channels, *_ = shape = g.shape(x)
    scale, bias, axis = g.normal(channels), g.normal(channels), g.axis(x)
    return g.choice(
        [
            lambda: g("BatchNormalization", x, scale, bias, g.normal(channels), np.abs(g.normal(channels)) + 0.5),
            lambda: g("InstanceNormalization", x, scale, bias, epsilon=0.01),
            lambda: g("GroupNormalization", x, scale, bias, num_groups=g.randint(1, 2), epsilon=0.01),
            lambda: g("LayerNormalization", x, g.normal(*shape[axis:]), axis=axis, epsilon=0.01),
            lambda: g("RMSNormalization", x, g.normal(*shape[axis:]), axis=axis, epsilon=0.01),
            lambda: g("LpNormalization", positive(g, x), axis=axis, p=g.randint(1, 2)),
            lambda: g("LRN", x, size=3, alpha=0.5),
        ]
    )()


@layer
def softmax(g, x, _):
    return g(g.choice(["Softmax", "LogSoftmax"]), x, **g.maybe(axis=g.axis(x)))


@layer
def reduction(g, x, _):
    op = g.choice(["Mean", "Sum", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp", "Prod"])
    axes = {g.axis(x) % len(g.shape(x)) for _ in range(g.randint(1, 2))}
    return g(f"Reduce{op}", x, axes=sorted(axes), **g.maybe(keepdims=0))


@layer
def matrix_product(g, x, _):
    *lead, width = g.shape(x)
    if g.random() < 0.3:
        flat = g("Flatten", x)
        return g("Gemm", flat, g.normal(5, g.shape(flat)[1]), g.normal(5), transB=1, **g.maybe(alpha=0.5, beta=2.0))
    if g.random() < 0.3:
        return g("Einsum", x, g.normal(4, width), equation="...i,oi->...o")
    if g.random() < 0.5:
        return g("MatMul", x, g("Transpose", x, perm=[*range(len(lead) - 1), len(lead), len(lead) - 1]))
    return g("MatMul", x, g.normal(width, g.randint(1, 6)))


@layer
@layer
def reshaping(g, x, _):
    batch, *rest = g.shape(x)
    left, sizes = math.prod(rest), []
    for _ in range(g.randint(0, 4)):
        sizes.append(g.choice([size for size in range(1, 9) if left % size == 0]))
        left //= sizes[-1]
    if g.random() < 0.3:
        return g("Reshape", x, g("Concat", g("Gather", g("Shape", x), [0]), [*sizes, left], axis=0))
    return g("Reshape", x, g.choice([[batch, *sizes, -1], [0, *sizes, left], [-1, left, *sizes]]))


@layer
def transposing(g, x, _):
    rank, first = len(g.shape(x)), int(g.random() < 0.85)
    return g("Transpose", x, perm=[0] * first + g.sample(range(first, rank), rank - first))


@layer
def squeezing(g, x, _):
    return g(g.choice(["Squeeze", "Unsqueeze"]), x, axes=[g.axis(x)])


@layer
def slicing(g, x, _):
    size = g.shape(x)[axis := g.axis(x)]
    bounds = g.choice(
        [
            {"starts": [g.randrange(size)], "ends": [g.choice([size, -1, 2**31])]},
            {"starts": [g.randrange(2)], "ends": [2**62], "steps": [g.randint(2, 3)]},
            {"starts": [-1], "ends": [-(2**62)], "steps": [-g.randint(1, 2)]},
        ]
    )
    return g("Slice", x, axes=[axis], **bounds)


@layer
def gathering(g, x, _):
    size = g.shape(x)[axis := g.axis(x)]
    if g.random() < 0.3:
        return g("GatherElements", x, g.numbers.integers(0, size, g.shape(x)), axis=axis)
    lowest = -size if g.opset >= 11 else 0
    return g("Gather", x, g.numbers.integers(lowest, size, g.choice([(), (3,), (2, 2)])), axis=axis)


@layer
def splitting_and_joining(g, x, made):
    size = g.shape(x)[axis := g.axis(x)]
    if g.random() < 0.5:
        return g("Concat", x, g.choice([g.choice(made), g.normal(*g.shape(x)), x]), axis=axis)
    first, second = g("Split", x, outputs=2, axis=axis, split=[cut := g.randrange(1, size), size - cut])
    return g.choice([first, g("Concat", g("Tanh", second), first, axis=axis)])


@layer
def padding(g, x, _):
    pads = [g.randint(0, 2) * (axis > 0) for axis in 2 * list(range(len(g.shape(x))))]
    return g("Pad", x, pads=pads, mode=g.choice(["constant", "constant", "reflect", "edge", "wrap"]))


@layer
def repeating(g, x, _):
    if g.random() < 0.5:
        return g("Tile", x, [1, *(g.randint(1, 2) for _ in g.shape(x)[1:])])
    return g("Expand", x, [1, *(size if size > 1 else g.randint(1, 3) for size in g.shape(x)[1:])])


@layer
def resizing(g, x, _):
    batch, channels, *space = g.shape(x)
    scales = [1.0, 1.0, *(g.choice([0.5, 1.0, 2.0, 2.0, 3.0]) for _ in space)]
    if g.opset < 10:
        return g("Upsample", x, scales, mode=g.choice(["nearest", "linear"]))
    extent = g.choice(
        [{"scales": scales}, {"scales": np.zeros(0), "sizes": [batch, channels, *(s + 2 for s in space)]}]
    )
    frame = g.choice(["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"])
    options = g.maybe(coordinate_transformation_mode=frame, nearest_mode=g.choice(["floor", "ceil"]))
    return g("Resize", x, np.zeros(0), mode=g.choice(["nearest", "linear", "linear", "cubic"]), **extent, **options)


@layer
def rearranging(g, x, _):
    return g.choice(
        [
            lambda: g("DepthToSpace", x, blocksize=2, **g.maybe(mode="CRD")),
            lambda: g("SpaceToDepth", x, blocksize=2),
            lambda: g("Trilu", x, g.randint(-1, 1), **g.maybe(upper=0)),
            lambda: g("CumSum", x, g.axis(x), **g.maybe(exclusive=1, reverse=1)),
            lambda: g("TopK", x, [2], axis=g.axis(x), outputs=2)[0],
            lambda: g("GridSample", x, g.normal(1, 3, 3, 2) * 3, **g.maybe(align_corners=1, padding_mode="border")),
            lambda: g("ScatterND", x, [[0, g.randrange(g.shape(x)[1])]], g.normal(1, *g.shape(x)[2:])),
        ]
    )()


@layer
def recurrence(g, x, _):
    (op, gates), direction = g.choice([("RNN", 1), ("GRU", 3), ("LSTM", 4)]), g.choice(["forward", "bidirectional"])
    _, _, width = g.shape(x)
    ways = 1 + (direction == "bidirectional")
    weights = g.normal(ways, 3 * gates, width), g.normal(ways, 3 * gates, 3), g.normal(ways, 6 * gates)
    states = g(op, g("Transpose", x, perm=[1, 0, 2]), *weights, hidden_size=3, direction=direction)
    return g("Transpose", states, perm=[2, 0, 1, 3])
