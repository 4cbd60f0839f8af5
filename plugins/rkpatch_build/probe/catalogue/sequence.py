"""Matrix products, attention, recurrent layers and Fourier transforms."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from rkpatch_build.probe.definitions import MAP, Example, Probe, example, form, operator

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
COMPUTED = "not x.constant and not inputs[1].constant"
HEADS = "float[1,4,16,32]"


def probes() -> Iterator[Probe]:
    yield from _matmul()
    yield from _attention()
    yield from _gemm()
    for op in GATES:
        yield from _recurrent(op)
    yield operator("Einsum", example('Einsum<equation="bhid, bhjd -> bhij">(x, z)', z=MAP))
    yield operator("Det", example("Det(x)", x="float[4,3,3]"))
    yield operator("DFT", example("DFT(x)", x="float[1,16,1]"))
    yield operator("STFT", example("STFT(x, hop, w)", x="float[1,64,1]", hop=8, w=np.hanning(16)))


def _matmul() -> Iterator[Probe]:
    def product(x: Any, z: Any) -> Example:
        return example("MatMul(x, z)", x=x, z=z)

    matmul = partial(form, "MatMul")
    yield operator("MatMul", product(MAP, (8, 8)), product(MAP, MAP), product("float[1,16,8]", (8, 8)))
    yield matmul(
        "min(x.rank, inputs[1].rank) == 1", "of a vector", product("float[8]", (8, 8)), product(MAP, "float[8]")
    )
    yield matmul("y.rank > 4", "with more than four axes", product("float[1,2,3,4,8]", "float[1,2,3,8,4]"))
    yield matmul("x.constant", "with a weight on the left", product((8, 8), MAP))
    yield matmul("inputs[1].constant and inputs[1].rank > 2", "with a stack of weights", product(MAP, (1, 16, 8, 8)))
    yield matmul(
        "inputs[1].rank > 2 and prod(x.shape[:-2]) != prod(inputs[1].shape[:-2])",
        "that broadcasts an operand",
        product("float[1,4,8,8]", "float[1,1,8,8]"),
        product("float[1,8,8]", "float[4,8,8]"),
    )
    yield matmul(
        "min(x.rank, inputs[1].rank) > 2 and prod(y.shape[:-2]) > max(prod(z.shape[:-2]) for z in inputs)",
        "that broadcasts both operands",
        product("float[3,1,8,8]", "float[1,2,8,8]"),
    )
    yield matmul(
        "y.readers == ['Mul'] and any("
        "factor.constant and (x.constant and prod(factor.shape[-1:]) > 1"
        " or inputs[1].constant and prod(factor.shape[-2:-1]) > 1) for factor in y.results[0].sources)",
        "by a weight, and then by constants that cannot be folded into it",
        example("t = MatMul(x, w) y = Mul(t, m)", w=(8, 8), m=(8, 1)),
        example("t = MatMul(w, x) y = Mul(t, m)", w=(8, 8), m=(8,)),
    )
    outer = example("t = MatMul(x, z) y = Add(t, b)", x="float[4,8,1]", z="float[4,1,8]", b="float[4,8,8]")
    yield matmul(f"x.shape[-1] == 1 and {COMPUTED} and 'Add' in y.readers", "of a column and a row, in a sum", outer)
    yield matmul("x.shape[-1] > 8192", "with an inner axis above 8192", product("float[1,4,8200]", (8200, 4)))


def _attention() -> Iterator[Probe]:
    """Compilers fuse MatMul, Softmax and MatMul. These forms are about the second product."""

    def attention(scores: str = "s", last: str = "o = MatMul(p, v) y = Tanh(o)", **tensors: Any) -> Example:
        scaled = "m = Mul(s, scale) " if scores == "m" else ""
        body = f"s = MatMul(x, k) {scaled}p = Softmax<axis=-1>({scores}) {last}"
        operands: dict[str, Any] = {"x": HEADS, "k": "float[1,4,32,16]", "v": HEADS, "scale": 0.25}
        return example(body, **operands | tensors)

    body = "t = Tanh(x) u = Where(c, k, t) y = Softmax<axis=-1>(u)"
    step = example(body, x="float[1,4,1,9]", c="bool[1,1,1,9]", k=-3.4e38)
    when = "y.readers == ['Softmax'] and y.rank == 4 and y.shape[2] == 1 and not x.constant and inputs[1].constant"
    yield form("Where", when, "that masks the scores of one query", step)
    attends = "x.producer == 'Softmax' and y.rank == 4"
    products = (
        "for masked in x.sources"
        " for scaled in [masked] + (masked.sources if masked.producer in ('Add', 'Sub') else [])"
        " for scores in [scaled] + (scaled.sources if scaled.producer in ('Mul', 'Div') else [])"
        " if scores.producer == 'MatMul'"
    )
    yield form(
        "MatMul",
        f"{attends} and any(z.constant {products} for z in scores.sources + inputs)",
        "that ends an attention with a constant query, key or value",
        attention(x=(1, 4, 16, 32)),
        attention("m", k=(1, 4, 32, 16)),
        attention(v=(1, 4, 16, 32)),
    )
    yield form(
        "MatMul",
        f"{attends} and y.shape[0] == 1 and not y.readers and x.sources[0].producer == 'MatMul'",
        "that ends both the model and an attention with no scale or mask",
        attention(last="y = MatMul(p, v)"),
    )


def _gemm() -> Iterator[Probe]:
    def layer(attributes: str = "transB=1", inputs: str = "x, w, b", **tensors: Any) -> Example:
        operands: dict[str, Any] = {"x": "float[16,16]", "w": (16, 16), "b": (16,)}
        return example(f"Gemm<{attributes}>({inputs})", **operands | tensors)

    gemm = partial(form, "Gemm")
    yield operator("Gemm", layer(x="float[1,16]"), layer())
    yield gemm("not transB", "without transB", layer("transB=0"))
    yield gemm("transA", "with transA", layer("transA=1, transB=1"))
    yield gemm("alpha != 1 or beta != 1", "with alpha or beta", layer("alpha=0.5, beta=2.0, transB=1"))
    yield gemm("len(inputs) < 3 or not inputs[2]", "without a bias", layer(inputs="x, w"))
    yield gemm("not inputs[1].constant", "with computed weights", layer(w="float[16,16]"))
    computed = "inputs[2] and not inputs[2].constant"
    yield gemm(computed, "with a computed bias", layer(b="float[16,16]"))
    yield gemm(
        f"{computed} and inputs[2].shape[1:] != y.shape[1:]", "with a computed vector as its bias", layer(b="float[16]")
    )
    yield gemm("inputs[2].shape != y.shape[1:]", "with a bias that is no row", layer(b=(16, 16)), layer(b=0.5))
    outer = layer(x="float[16,1]", w="float[16,1]")
    yield gemm(f"x.size == y.shape[0] and {COMPUTED}", "of a column and a row", outer)
    yield gemm("x.size > 8192 * y.shape[0]", "with an inner axis above 8192", layer(x="float[1,8200]", w=(16, 8200)))


def _recurrent(op: str) -> Iterator[Probe]:
    rows, is_lstm = 16 * GATES[op], op == "LSTM"

    def layer(
        attributes: str = "", more: str = ", b", outputs: str = "y", lanes: int = 1, named: bool = True, **tensors: Any
    ) -> Example:
        weights = {"w": (lanes, rows, 16), "r": (lanes, rows, 16), "b": (lanes, 2 * rows)}
        operands: dict[str, Any] = {"x": "float[4,1,16]", **weights}
        outputs += "".join(f", state{index}" for index in range(outputs.count(",") + 1, 2 + is_lstm) if named)
        return example(f"{outputs} = {op}<hidden_size=16{attributes}>(x, w, r{more})", **operands | tensors)

    yield operator(op, layer())
    this = partial(form, op)
    yield this(
        f"len(outputs) < {2 + is_lstm} or not all(outputs[1:])", "whose last state is left out", layer(named=False)
    )
    yield this("'layout' in written", "with a layout written out", layer(", layout=0"))
    yield this("layout", "with the batch first", layer(", layout=1"))
    yield this("direction == 'reverse'", "that runs backwards", layer(', direction="reverse"'))
    yield this("direction == 'bidirectional'", "that runs both ways", layer(', direction="bidirectional"', lanes=2))
    yield this("x.shape[1] > 1", "with a batch above 1", layer(x="float[4,3,16]"))
    yield this(
        "x.shape[0] == 1 and x.shape[1] > 1 and x.shape[1] % 4",
        "of one step and an odd batch",
        layer(x="float[1,3,16]"),
    )
    yield this(
        "any(z and not z.constant for z in inputs[1:4])", "with computed weights", layer(b=f"float[1,{2 * rows}]")
    )
    yield this("len(inputs) < 4 or not inputs[3]", "without a bias", layer(more=""))
    yield this("clip", "with a clip", layer(", clip=0.1"))
    usual = ["Sigmoid", "Tanh", "Tanh"][: 3 if is_lstm else 2] if op != "RNN" else ["Tanh"]
    others = ", ".join(['"Relu"'] * len(usual))
    yield this(
        f"activations and activations not in {(usual, usual * 2)}",
        "with other activations",
        layer(f", activations=[{others}]"),
    )
    short = layer(more=", b, n", n=np.array([2], np.int32))
    yield this("inputs[4]", "with sequence_lens", short)
    ragged = layer(more=", b, n", x="float[4,2,16]", n=np.array([2, 4], np.int32))
    yield this("inputs[4] and x.shape[1] > 1", "with sequence_lens and a batch above 1", ragged)
    states: dict[str, Any] = dict.fromkeys("hc" if is_lstm else "h", "float[1,1,16]")
    given = layer(more=', b, "", h, c' if is_lstm else ', b, "", h', outputs="y, y1", **states)
    yield this("inputs[5] and not inputs[5].constant", "with a computed initial state", given)
    yield this("not y.used", "whose sequence is not used", layer(outputs="t, y, y1" if is_lstm else "t, y"))
    nameless = layer(', direction="reverse"', outputs=", y, y1" if is_lstm else ", y")
    yield this("not y", "whose sequence is left out", nameless)
    if op == "GRU":
        yield this("linear_before_reset", "with linear_before_reset", layer(", linear_before_reset=1"))
    if is_lstm:
        shared = layer(more=', b, "", h, h', h=(1, 1, 16))
        yield this("inputs[5] and inputs[5] == inputs[6]", "with one tensor as both initial states", shared)
        yield this("input_forget", "with input_forget", layer(", input_forget=1"))
        yield this("inputs[7]", "with peepholes", layer(more=', b, "", "", "", p', p=(1, 48)))
        yield this(
            "outputs[2].used and not outputs[1].used", "whose Y_c is used without Y_h", layer(outputs="y, t, y1")
        )
