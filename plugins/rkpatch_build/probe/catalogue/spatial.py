"""Convolutions, pools, resizing and sampling."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import Any

from rkpatch_build.probe.definitions import Example, Probe, example, form, operator

PICTURE, LARGER, LINE = (1, 16, 8, 8), (1, 16, 32, 32), (1, 16, 32)
SIGNAL = (1, 4, 9000)

PLANAR = "x.rank <= 4 and "
# A compiler may halve a stride until it fits, so what counts is its odd factor. 4096 stands for any power of 2.
ODD_STRIDE = "any(all(odd * 4096 % s for odd in (3, 5, 7)) for s in strides) and x.shape[2:] != "  # the kernel
IS_LONG = "max(x.shape[2:]) > 8192", "along an axis above 8192"
IS_SAME = "auto_pad in ('SAME_UPPER', 'SAME_LOWER')"
# The last window of `ceil_mode` ends past the pads.
OVERHANGS = """ceil_mode and any((size + before + after - k) % s for size, k, s, before, after in zip(x.shape[2:],
    kernel_shape, strides or [1, 1], pads or [0, 0], (pads or [0] * 4)[x.rank - 2:]))"""
COORDINATES = "coordinate_transformation_mode"
SIZES = "zip(x.shape, y.shape)"
ALIGNED = f"{COORDINATES} == 'align_corners'"


def probes() -> Iterator[Probe]:
    for family in (_convolutions, _transposed_convolutions, _pools, _resizes, _pads, _blocks, _samplers):
        yield from family()


def _call(op: str, shape: Sequence[int], attributes: str = "", opset: int = 19, **operands: Any) -> Example:
    """One operator on an input x of this shape, and on further operands in their order. None leaves one out."""
    if op.startswith("Conv"):
        w = operands["w"]
        kernel = ast.literal_eval(w.removeprefix("float")) if isinstance(w, str) else w
        attributes = ", ".join(filter(None, [f"kernel_shape={list(kernel[2:])}", attributes]))
    names = ", ".join(["x", *('""' if value is None else name for name, value in operands.items())])
    given = {name: value for name, value in operands.items() if value is not None}
    return example(f"{op}{attributes and f'<{attributes}>'}({names})", opset, x=f"float{list(shape)}", **given)


def _form(op: str, when: str, words: str, *examples: Example) -> Probe:
    return form(op, " ".join(when.split()), words, *examples)


def _convolutions() -> Iterator[Probe]:
    def conv(when: str, words: str, attributes: str, x: Sequence[int], w: Any) -> Probe:
        return _form("Conv", PLANAR + when, words, _call("Conv", x, attributes, w=w))

    small, kernel = (16, 16, 3, 3), "inputs[1].shape[2:]"
    yield operator("Conv", _call("Conv", PICTURE, w=small))
    yield conv("x.rank == 3", "over one axis", "", LINE, (16, 16, 3))
    yield conv(IS_SAME, "with auto_pad", 'auto_pad="SAME_LOWER"', PICTURE, (16, 16, 2, 2))
    yield conv(f"x.rank == 3 and {IS_SAME}", "over one axis, with auto_pad", 'auto_pad="SAME_UPPER"', LINE, (16, 16, 3))
    yield conv("not inputs[1].constant", "with computed weights", "", PICTURE, "float[8,16,3,3]")
    biased = _call("Conv", LINE, "group=16", w="float[16,1,4]", b="float[16]")
    yield _form(
        "Conv",
        "inputs[2] and not inputs[1].constant and not inputs[2].constant",
        "with computed weights and bias",
        biased,
    )
    yield conv("1 < group < x.shape[1]", "in groups", "group=4", PICTURE, (16, 4, 3, 3))
    yield conv("1 < group == x.shape[1] < y.shape[1]", "with a depth multiplier", "group=16", PICTURE, (32, 1, 3, 3))
    yield conv("max(strides) > 7", "with a stride above 7", "strides=[16,16]", (1, 3, 32, 32), (16, 3, 16, 16))
    yield conv(ODD_STRIDE + kernel, "with a stride that has an odd factor above 7", "strides=[9,9]", LARGER, small)
    yield conv(f"max({kernel}) > 31", "with a kernel above 31", "", (1, 8, 4, 100), (8, 8, 1, 65))
    yield conv("max(pads) > 15", "with a pad above 15", "pads=[16,16,16,16]", PICTURE, small)
    yield conv("max(dilations) > 32", "with a dilation above 32", "dilations=[36,36]", (1, 16, 80, 80), small)
    long = f"max({kernel}) > 16 and x.shape[-1] > 8192"
    yield conv(long, "with a kernel above 16 along an axis above 8192", "", SIGNAL, (4, 4, 20))
    window = "group == 1 and x.shape[1] * ((inputs[1].shape[-1] - 1) * (dilations or [1])[-1] + 1)"
    words = "with a large window along an axis above 12000"
    yield conv(
        f"{window} > 1536 and x.shape[-1] > 12000", words, "dilations=[6], pads=[12,12]", (1, 64, 16384), (64, 64, 5)
    )
    dilated = f"{window} > 5000 and max(dilations) > 1 and inputs[1].shape[-1] * x.shape[-1] > 8192"
    yield conv(
        dilated, "with a very large dilated window", "dilations=[12], pads=[36,36]", (1, 128, 2048), (128, 128, 7)
    )
    pointwise = f"max({kernel}) == 1 and max(pads) > 0"
    yield conv(pointwise, "with a padded 1x1 kernel", "pads=[1,1,1,1]", (1, 384, 8, 256), (16, 384, 1, 1))


def _transposed_convolutions() -> Iterator[Probe]:
    op, small = "ConvTranspose", (16, 8, 3, 3)

    def conv(when: str, words: str, attributes: str, x: Sequence[int] = PICTURE, w: Any = small) -> Probe:
        return _form(op, PLANAR + when, words, _call(op, x, attributes, w=w))

    yield operator(op, _call(op, PICTURE, "strides=[2,2]", w=small))
    yield conv("x.rank == 3", "over one axis", "strides=[2]", LINE, (16, 8, 4))
    yield conv(IS_SAME, "with auto_pad", 'strides=[2,2], auto_pad="SAME_UPPER"')
    yield conv("len(output_shape) > 0", "with an output_shape", "strides=[2,2], output_shape=[16,16]")
    yield conv("max(output_padding) > 0", "with output_padding", "strides=[2,2], output_padding=[1,1]")
    yield conv("group > 1", "in groups", "strides=[2,2], group=2")
    yield conv("max(dilations) > 1", "with dilations", "dilations=[2,2]")
    yield conv("any(s in (3, 5, 6, 7) for s in strides)", "with a stride of 3, 5, 6 or 7", "strides=[3,3]")
    yield conv("max(strides) > 8", "with a stride above 8", "strides=[10]", LINE, (16, 8, 20))
    yield conv("max(inputs[1].shape[2:]) > 16", "with a kernel above 16", "strides=[2,2]", w=(16, 8, 1, 20))


def _pools() -> Iterator[Probe]:
    def pool(op: str, when: str, words: str, *attributes: str, x: Sequence[int] = LARGER) -> Probe:
        return _form(op, PLANAR + when, words, *(_call(op, x, f"kernel_shape={each}") for each in attributes))

    for kind in ("Max", "Average", "Lp"):
        yield operator(f"{kind}Pool", example(f"{kind}Pool<kernel_shape=[2,2], strides=[2,2]>(x)"))
        yield operator(f"Global{kind}Pool", example(f"Global{kind}Pool(x)"))
    for op in ("MaxPool", "AveragePool"):
        yield pool(op, "x.rank == 3", "over one axis", "[3], strides=[2]", x=LINE)
        yield pool(op, "max(dilations) > 1", "with dilations", "[3,3], dilations=[2,2]", "[9,9], dilations=[2,2]")
        yield pool(op, "max(kernel_shape) > 7", "with a kernel above 7", "[13,13]")
        yield pool(
            op, ODD_STRIDE + "kernel_shape", "with a stride that has an odd factor above 7", "[11,11], strides=[11,11]"
        )
        yield pool(op, *IS_LONG, "[2], strides=[2]", x=SIGNAL)
        yield _form(f"Global{op}", "x.rank == 3", "over one axis", _call(f"Global{op}", LINE))
        mono = _call(f"Global{op}", (1, 1, 7))
        yield _form(f"Global{op}", "x.rank == 3 and x.shape[1] == 1", "over one axis of one channel", mono)
        yield _form(f"Global{op}", *IS_LONG, _call(f"Global{op}", SIGNAL))

    op, hanging = "MaxPool", "[3,3], strides=[2,2], ceil_mode=1"
    yield pool(op, OVERHANGS, "with ceil_mode", hanging)
    long = "[9], strides=[5], ceil_mode=1"
    yield pool(op, f"max(kernel_shape) > 7 and {OVERHANGS}", "with ceil_mode and a kernel above 7", long, x=(2, 8, 13))
    yield pool(op, IS_SAME, "with auto_pad", '[2,2], auto_pad="SAME_LOWER"')
    lopsided = "max(kernel_shape) > 7 and any(2 * pad > k for pad, k in zip(pads, kernel_shape * 2))"
    yield pool(op, lopsided, "with a kernel above 7 that is padded by over half", "[9,9], pads=[8,8,8,8]")
    yield _form(op, "outputs[1]", "with indices", example("y, y1 = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)"))
    window = "<kernel_shape=[2,2], strides=[2,2]>"
    yield operator("MaxUnpool", example(f"p, i = MaxPool{window}(x) y = MaxUnpool{window}(p, i)"))

    op = "AveragePool"
    yield pool(op, f"not count_include_pad and {OVERHANGS}", "with ceil_mode", hanging)
    yield pool(
        op, f"count_include_pad and {OVERHANGS}", "with ceil_mode and counted pads", f"{hanging}, count_include_pad=1"
    )
    uncounted = f"""not count_include_pad and (max(pads or [0]) > 0 or {IS_SAME} and any((n - 1) * s + k > size
        for size, n, k, s in zip(x.shape[2:], y.shape[2:], kernel_shape, strides or [1, 1])))"""
    yield pool(op, uncounted, "with pads that do not count", "[3,3], pads=[1,1,1,1]")


def _resizes() -> Iterator[Probe]:
    def resize(when: str, words: str, attributes: str, *sizes: int, x: Sequence[int] = PICTURE) -> Probe:
        return _form("Resize", when, words, _call("Resize", x, attributes, roi=None, scales=None, sizes=[*sizes]))

    linear, doubled = 'mode="linear"', (1, 16, 16, 16)
    fractional = f"any(a % b and b % a for a, b in {SIZES})"
    yield operator("Resize", _call("Resize", PICTURE, roi=None, scales=[1.0, 1.0, 2.0, 2.0]))
    yield resize("mode == 'linear'", "in linear mode", linear, *doubled)
    cubic = _call("Resize", PICTURE, 'mode="cubic"', roi=None, scales=[1.0, 1.0, 2.0, 2.0])
    yield _form("Resize", "mode == 'cubic'", "in cubic mode", cubic)
    yield resize("x.rank < 3", "of fewer than three axes", linear, 16, 16, x=(8, 8))
    yield resize("x.rank == 3", "of three axes", linear, 1, 16, 64, x=LINE)
    yield resize("x.rank > 4", "of more than four axes", "", 1, 4, 8, 8, 8, x=(1, 4, 4, 4, 4))
    yield resize("x.shape[:2] != y.shape[:2]", "of the batch or the channels", "", 1, 32, 16, 8)
    long = f"mode == 'linear' and any(8190 < a != b for a, b in {SIZES})"
    yield resize(long, "in linear mode along an axis above 8190", linear, 1, 4, 18000, x=SIGNAL)
    yield resize("len(axes) > 0", "with axes", "axes=[2,3]", 16, 16)
    yield resize(f"any(b > 8 * a for a, b in {SIZES})", "by more than 8", linear, 1, 16, 128, 128)
    yield resize(f"any(b < a for a, b in {SIZES})", "that shrinks", linear, 1, 16, 4, 4)
    yield resize(
        f"antialias and any(b < a for a, b in {SIZES})", "with antialias", f"{linear}, antialias=1", 1, 16, 4, 4
    )
    words = "by a scale that is not whole"
    yield resize(
        f"mode == 'linear' and not {ALIGNED} and {fractional}", f"in linear mode {words}", linear, 1, 16, 12, 13
    )
    yield resize(f"mode == 'nearest' and {fractional}", words, "", 1, 16, 100, 75, x=(1, 16, 64, 48))
    off_grid = f"mode == 'linear' and {ALIGNED} and any(a > 1 and (b - 1) % (a - 1) for a, b in {SIZES})"
    yield resize(off_grid, "with align_corners", f'{linear}, {COORDINATES}="align_corners"', *doubled)
    symmetric = "half_pixel_symmetric"
    yield resize(
        f"{COORDINATES} == '{symmetric}'", f"with {symmetric}", f'{linear}, {COORDINATES}="{symmetric}"', *doubled
    )
    roi, crop = [0, 0, 0.2, 0.3, 1, 1, 0.7, 0.9], "tf_crop_and_resize"
    cropped = _call("Resize", PICTURE, f'{linear}, {COORDINATES}="{crop}"', roi=roi, scales=None, sizes=[*doubled])
    yield _form("Resize", f"{COORDINATES} == '{crop}'", f"with {crop}", cropped)
    rounded = _call("Resize", PICTURE, linear, roi=None, scales=[1, 1, 0.6, 0.6])
    uneven = "any(abs(a * scale - b) > 0.001 for a, b, scale in zip(x.shape, y.shape, scales)) and not axes"
    yield _form("Resize", uneven, "whose scale does not give a whole size", rounded)

    yield operator("Upsample", _call("Upsample", PICTURE, 'mode="nearest"', 9, scales=[1.0, 1.0, 2.0, 2.0]))
    yield _form("Upsample", fractional, words, _call("Upsample", PICTURE, linear, 9, scales=[1, 1, 1.5, 1.5]))


def _pads() -> Iterator[Probe]:
    def pad(when: str, words: str, mode: str, pads: list[int], x: Sequence[int] = PICTURE, **more: Any) -> Probe:
        return _form("Pad", when, words, _call("Pad", x, f'mode="{mode}"', pads=pads, **more))

    around = [0, 0, 1, 2, 0, 0, 2, 1]
    yield operator("Pad", _call("Pad", PICTURE, pads=around))
    yield from (pad(f"mode == '{mode}'", f"in {mode} mode", mode, around) for mode in ("reflect", "edge", "wrap"))
    yield pad("min(pads) < 0", "with a negative pad", "constant", [0, 0, -1, 2, 0, 0, 1, -1])
    yield pad("len(axes) > 0", "with axes", "constant", [1, 1], value=None, axes=[3])
    yield pad("inputs[2] and not inputs[2].constant", "with a computed value", "constant", around, value="float")
    yield pad("x.rank > 4", "of more than four axes", "constant", [0, 0, 1, 1, 1] * 2, (1, 4, 4, 4, 4))
    several = f"sum(a != b for a, b in {SIZES}) > 1"
    yield pad(
        f"x.rank < 4 and {several}", "along several of fewer than four axes", "constant", [0, 2, 1, 0, 0, 0], LINE
    )
    channels = "x.rank == 4 and x.shape[1] != y.shape[1]"
    yield pad(channels, "of the channels", "constant", [0, 1, 0, 0, 0, 2, 0, 0])
    yield pad(f"{channels} and {several}", "of the channels and another axis", "constant", [0, 1, 1, 1] * 2)
    mirrors = f"mode != 'constant' and any(a != b > 8192 for a, b in {SIZES})"
    yield pad(mirrors, "that mirrors an axis above 8192", "reflect", [0, 0, 8] * 2, SIGNAL)
    mono = "mode != 'constant' and x.shape[:-1] == [1, 1] and 700 < y.size <= 8192"
    yield pad(mono, "that mirrors one long signal", "reflect", [0, 0, 8] * 2, (1, 1, 2000))
    yield operator("CenterCropPad", _call("CenterCropPad", PICTURE, to=[1, 16, 6, 10]))


def _blocks() -> Iterator[Probe]:
    op = "DepthToSpace"
    yield from (operator(name, example(f"{name}<blocksize=2>(x)")) for name in ("SpaceToDepth", op))
    yield _form(op, "mode == 'CRD'", "in CRD mode", _call(op, PICTURE, 'blocksize=2, mode="CRD"'))
    yield _form(
        op,
        "blocksize not in (1, 2, 4, 8)",
        "with a block that is not 2, 4 or 8",
        _call(op, (1, 27, 8, 8), "blocksize=3"),
    )
    cut = _call("Slice", SIGNAL, starts=[3], ends=[200], axes=[2])
    yield _form(
        "Slice", "x.dtype == 'float32' and 8192 < x.shape[-1] != y.shape[-1]", "along a last axis above 8192", cut
    )
    yield operator("Col2Im", _call("Col2Im", (1, 16, 9), image=[4, 4], block=[2, 2]))


def _samplers() -> Iterator[Probe]:
    grid, boxes = "float[1,8,8,2]", {"boxes": "float[2,4]", "pictures": [0, 0]}
    yield operator("GridSample", example("GridSample(x, g)", g=grid))
    yield _form("GridSample", "'cubic' in mode", "in cubic mode", example('GridSample<mode="bicubic">(x, g)', g=grid))
    yield operator("DeformConv", example("DeformConv(x, w, o)", w=(8, 16, 3, 3), o="float[1,18,6,6]"))
    yield operator("RoiAlign", _call("RoiAlign", PICTURE, "output_height=2, output_width=2", 19, **boxes))
    yield _form("RoiAlign", "mode == 'max'", "in max mode", _call("RoiAlign", PICTURE, 'mode="max"', 19, **boxes))
