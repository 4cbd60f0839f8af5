"""Seeded random networks at the sizes of real models: anchors, tokens, vocabularies and seconds of audio."""

import math

import numpy as np

from graphs import layers
from graphs.growth import Growth

LARGEST = 2_500_000  # elements of a tensor
STEPS, CHANNELS = 100, 2048
ANCHORS = (2100, 3549, 6300, 8400, 8400, 10647, 16800, 16800, 25200, 33600)
TOKENS = (77, 128, 197, 257, 577, 1370, 1370, 1500)
VOCABULARIES = (1000, 6625, 18385, 30522, 32000, 50257, 51865)
SAMPLES = (8000, 16000, 16000, 22050, 32000, 44100, 48000, 80000)
PICTURES = ((224, 224), (320, 320), (640, 640), (48, 320), (480, 640), (384, 384), (518, 518), (360, 640))
BLOCKS = []


def grow(seed):
    """One input, the first layer of its kind of model, and up to six more: whole blocks, or single operators."""
    g = Growth(seed, LARGEST)
    g.opset = max(g.opset, 11)
    made = [g.choice((picture, feature_map, anchors, anchors, tokens, tokens, audio, audio, spectrogram))(g)]
    count = g.randint(2, 6)
    for _ in range(60):
        nodes_before = len(g.nodes)
        try:
            y = g.choice(BLOCKS if g.random() < 0.6 else layers.LAYERS)(g, made[-1], made)
            if not _is_plausible(g, y, g.nodes[nodes_before:]):
                raise ValueError("no network has such a layer")
            made.append(y)
        except Exception:  # this opset, or this shape, has no such layer
            del g.nodes[nodes_before:]
        if len(made) > count:
            break
    return g.model(g.nodes, g.inputs, [made[-1]])


def _is_plausible(g, y, nodes):
    """Any operator may meet a long axis, but not as a window's channels, as a recurrence's time, or in a table of indices."""
    array = g.arrays[y]
    if (
        not 2 <= array.ndim <= 4
        or array.dtype != np.float32
        or not 1e-2 < np.abs(array).max() < 1e3
        or array.std() < 1e-3
    ):
        return False
    for node in nodes:
        shape, is_recurrent = g.arrays.get(node.input[0], array).shape, node.op_type in ("RNN", "GRU", "LSTM")
        if ("Conv" in node.op_type or "Pool" in node.op_type) and shape[1] > CHANNELS:
            return False
        if (is_recurrent and (shape[0] > STEPS or shape[2] > CHANNELS)) or node.op_type == "GatherElements":
            return False
    return True


def _input(g, *shape):
    return g.feed("x", g.numbers.uniform(-1, 1, shape).astype(np.float32))


def _conv(g, x, channels, *kernel, **attributes):
    weights = g.normal(channels, g.shape(x)[1] // attributes.get("group", 1), *kernel)
    return g("Conv", x, weights, **g.maybe(B=g.normal(channels), kernel_shape=list(kernel)), **attributes)


def _linear(g, x, width):
    y = g("MatMul", x, g.normal(width, g.shape(x)[-1]).T)
    return g("Add", y, g.normal(1, width)[0]) if g.random() < 0.7 else y


def picture(g):
    x, (kernel, stride) = _input(g, 1, 3, *g.choice(PICTURES)), g.choice([(3, 2), (7, 2), (4, 4), (14, 14), (16, 16)])
    channels = g.choice((8, 16)) if stride == 2 else g.choice((32, 64)) if stride == 4 else g.choice((192, 384))
    return _conv(g, x, channels, kernel, kernel, strides=[stride] * 2, pads=[kernel // 2 * (stride == 2)] * 4)


def feature_map(g):
    channels, side = g.choice([(64, 80), (16, 160), (128, 40), (256, 20), (9, 384), (24, 128), (512, 7), (32, 96)])
    return _conv(g, _input(g, 1, 8, side, side), channels, 1, 1)


def anchors(g):
    count, width = g.choice(ANCHORS), g.choice((2, 4, 4, 10, 16, 21, 64))
    if g.random() < 0.5:
        return _conv(g, _input(g, 1, 8, count), width, 1)
    return _linear(g, _input(g, 1, count, 8), width)


def tokens(g):
    return _linear(g, _input(g, 1, g.choice(TOKENS), 32), g.choice((64, 96, 192, 384, 768)))


def audio(g):
    x = _input(g, 1, 1, g.choice(SAMPLES))
    kernel, stride = g.choice([(7, 1), (3, 1), (10, 5), (16, 8), (8, 4), (400, 160), (512, 256), (251, 1)])
    return _conv(
        g, x, g.choice((8, 16)) * (1 if stride < 4 else 4), kernel, **{"strides": [stride]} if stride > 1 else {}
    )


def spectrogram(g):
    x = _input(g, 1, g.choice((40, 80, 257)), g.choice((100, 301, 1001, 3000)))
    return _conv(g, x, g.choice((32, 64, 192)), 3, pads=[1, 1])


def block(function):
    BLOCKS.append(function)
    return function


@block
@block
def convolution(g, x, _):
    _, channels, *space = g.shape(x)
    size, dilation, group = g.choice((1, 3, 3, 5, 7)), g.choice((1, 1, 1, 2, 3, 9)), g.choice((1, 1, channels))
    if channels > 1024:
        raise ValueError("its channels are anchors")
    taps = {"pads": [size // 2 * dilation] * 2 * len(space)} | g.maybe(strides=[g.randint(1, 2)] * len(space))
    taps |= {"dilations": [dilation] * len(space)} if dilation > 1 else {}
    y = _conv(g, x, channels if group > 1 else g.choice((channels, 16, 32)), *[size] * len(space), group=group, **taps)
    act = g.choice(["Relu", "LeakyRelu", "Sigmoid", "HardSigmoid", "Tanh"])
    return g("Mul", y, g(act, y)) if "Sigmoid" in act else g(act, y)


@block
def upsampling(g, x, _):
    _, channels, *space = g.shape(x)
    if g.random() < 0.5:
        scales = [1.0, 1.0, *[g.choice((2.0, 2.0, 4.0))] * len(space)]
        return g("Resize", x, np.zeros(0), scales, **g.maybe(mode="linear"))
    stride = g.choice((2, 2, 4, 8) if len(space) == 1 else (2,))
    weights = g.normal(channels, max(channels // stride, 1), *[2 * stride] * len(space))
    return g("ConvTranspose", x, weights, strides=[stride] * len(space), pads=[stride // 2] * 2 * len(space))


@block
def squeeze_and_excite(g, x, _):
    _, channels, *space = g.shape(x)
    axes, point = list(range(2, 2 + len(space))), [1] * len(space)
    pooled = g("GlobalAveragePool", x) if g.random() < 0.6 else g("ReduceMean", x, axes=axes)
    gate = _conv(g, g("Relu", _conv(g, pooled, max(channels // 4, 1), *point)), channels, *point)
    return g("Mul", x, g(g.choice(["HardSigmoid", "Sigmoid"]), gate))


@block
@block
def flattening(g, x, made):
    """Pixels become anchors or tokens, or the two axes of a sequence change places."""
    batch, channels, *space = g.shape(x)
    if len(space) == 2 and g.random() < 0.4:
        width = g.choice([size for size in (2, 4, channels) if channels % size == 0])
        return g("Reshape", g("Transpose", x, perm=[0, 2, 3, 1]), [batch, -1, width])
    y = g("Reshape", x, [batch, channels, -1]) if len(space) == 2 else x
    return g("Transpose", y, perm=[0, 2, 1]) if y == x or g.random() < 0.5 else y


@block
def layer_norm(g, x, _):
    width = g.shape(x)[-1]
    gain, form = 1 + g.normal(1, width)[0], g.choice(["operator", "written out", "rms"])
    if form == "operator":
        return g("LayerNormalization", x, gain, g.normal(1, width)[0], **g.maybe(axis=-1, epsilon=1e-6))
    centred = x if form == "rms" else g("Sub", x, g("ReduceMean", x, axes=[-1]))
    spread = g("Sqrt", g("Add", g("ReduceMean", g("Pow", centred, 2.0), axes=[-1]), 1e-5))
    return g("Mul", g("Div", centred, spread), gain)


@block
def attention(g, x, _):
    batch, length, width = g.shape(x)
    heads = g.choice([n for n in (1, 2, 3, 4, 6) if width % n == 0 and n * length**2 <= g.largest])
    q, k, v = (g("Reshape", _linear(g, x, width), [batch, length, heads, -1]) for _ in range(3))
    scores = g("MatMul", g("Transpose", q, perm=[0, 2, 1, 3]), g("Transpose", k, perm=[0, 2, 3, 1]))
    scores, causal = g("Mul", scores, (width // heads) ** -0.5), np.tri(length, dtype=bool)
    scores = g.choice([lambda: scores, lambda: scores, lambda: g("Add", scores, np.where(causal, 0.0, -1e4)), lambda: g("Where", causal, scores, -1e4)])()  # fmt: skip
    mixed = g("MatMul", g("Softmax", scores, axis=-1), g("Transpose", v, perm=[0, 2, 1, 3]))
    return g(
        "Add", x, _linear(g, g("Reshape", g("Transpose", mixed, perm=[0, 2, 1, 3]), [batch, length, width]), width)
    )


@block
def feed_forward(g, x, _):
    h = _linear(g, x, 2 * (width := g.shape(x)[-1]))
    gelu = g("Mul", g("Mul", h, g("Add", g("Erf", g("Div", h, math.sqrt(2))), 1.0)), 0.5)
    return g("Add", x, _linear(g, gelu, width))


@block
def vocabulary(g, x, _):
    rows = g("Slice", x, axes=[1], starts=[-g.choice((1, 1, 4, 40))], ends=[2**31]) if len(g.shape(x)) == 3 else x
    logits = _linear(g, _linear(g, rows, 64), g.choice(VOCABULARIES))
    return g.choice([lambda: logits, lambda: logits, lambda: g(g.choice(["Softmax", "LogSoftmax"]), logits, axis=-1)])()


@block
def box_decoding(g, x, _):
    """Cut the narrow axis in two, work on each part with a constant for each anchor, and join them again."""
    shape = g.shape(x)
    axis = min((1, 2), key=shape.__getitem__)
    if len(shape) != 3:
        raise ValueError("it has no anchors")
    first, second = g("Split", x, outputs=2, axis=axis, split=[cut := min(shape[axis] // 2, 4), shape[axis] - cut])
    grid = g.numbers.uniform(0.5, 2, [1 if index == axis else size for index, size in enumerate(shape)])
    first = g("Mul", g(g.choice(["Exp", "Sigmoid", "Tanh"]), first), grid)
    return g("Concat", first, g("Softmax", second, axis=axis) if g.random() < 0.4 else g("Sigmoid", second), axis=axis)


@block
def distribution_focal(g, x, _):
    batch, channels, *space = g.shape(x)
    bins = g("Transpose", g("Reshape", x, [batch, 4, channels // 4, math.prod(space)]), perm=[0, 2, 1, 3])
    return g("Reshape", _conv(g, g("Softmax", bins, axis=1), 1, 1, 1), [batch, 4, -1])


@block
def statistics(g, x, _):
    """A reduction along one axis that scales its own input, as in a norm or in attentive pooling."""
    axis, op = g.axis(x), g.choice(["ReduceMean", "ReduceMean", "ReduceMax", "ReduceL2", "ReduceSum"])
    if op == "ReduceL2":
        return g("Div", x, g("Clip", g(op, x, axes=[axis]), min=1e-6))
    return g("Mul", x, g("Sigmoid", g(op, x, axes=[axis])))
