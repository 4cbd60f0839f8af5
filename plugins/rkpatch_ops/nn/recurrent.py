"""RNN, GRU and LSTM: first the forms that keep the operator, then unrolling."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from rkpatch import Builder, Node, Value, require, rule
from rkpatch_ops.helpers.layout import join, narrow, pieces, reshape, transpose
from rkpatch_ops.helpers.unrolling import MAX_STEPS_IN_ALL, check_steps

Activation = Callable[[Value], Value]
State = list[Value | None]  # the hidden state, and an LSTM's cell; None stands for zeros

DEFAULT_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
# Each activation's formula, and the defaults of its alpha and beta if it has them.
ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "relu": (lambda op, x: op.Relu(x), ()),
    "tanh": (lambda op, x: op.Tanh(x), ()),
    "sigmoid": (lambda op, x: op.Sigmoid(x), ()),
    "softsign": (lambda op, x: op.Softsign(x), ()),
    "softplus": (lambda op, x: op.Softplus(x), ()),
    "elu": (lambda op, x, alpha: op.Elu(x, alpha=alpha), (1.0,)),
    "leakyrelu": (lambda op, x, alpha: op.LeakyRelu(x, alpha=alpha), (0.01,)),
    "thresholdedrelu": (lambda op, x, alpha: op.ThresholdedRelu(x, alpha=alpha), (1.0,)),
    "hardsigmoid": (lambda op, x, alpha, beta: op.HardSigmoid(x, alpha=alpha, beta=beta), (0.2, 0.5)),
    "affine": (lambda op, x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "scaledtanh": (lambda op, x, alpha, beta: op.Tanh(x * beta) * alpha, (1.0, 1.0)),
}


@rule("RNN", "GRU", "LSTM")
def recurrence_time_first(op: Builder, node: Node) -> list[Value] | None:
    """The same layer with time on the first axis, between two transposes."""
    if not node.arg("layout"):
        return None
    swapped = {name: transpose(op, x, [1, 0, 2]) for name in ("X", "initial_h", "initial_c") if (x := node.input(name))}
    y, *states = _with_changes(op, node, layout=None, **swapped)
    return [transpose(op, y, [2, 0, 1, 3]), *(state and transpose(op, state, [1, 0, 2]) for state in states)]


@rule("RNN", "GRU", "LSTM")
def recurrence_without_idle_inputs(op: Builder, node: Node) -> list[Value] | None:
    """The same layer, without lengths that are all full, and without peepholes and initial states that are all 0."""
    redundant = {"sequence_lens": node.inputs[0].shape[node.arg("layout", 0)], "initial_h": 0, "initial_c": 0, "P": 0}
    names = [name for name, number in redundant.items() if _is_all(node.input(name), number)]
    return _with_changes(op, node, **dict.fromkeys(names)) if names else None


@rule("RNN", "GRU", "LSTM")
def recurrence_with_named_sequence(op: Builder, node: Node) -> list[Value] | None:
    """The same layer, with a name for the output Y that nothing reads."""
    return None if node.output else _with_changes(op, node)


@rule("RNN", "GRU", "LSTM")
def recurrence_with_all_outputs(op: Builder, node: Node) -> list[Value] | None:
    """The same layer, with a name for each last state that nothing reads."""
    count = 3 if node.op == "LSTM" else 2
    return None if len(node.writes) == count else _with_changes(op, node, [True] * count)


@rule("RNN", "GRU", "LSTM")
def last_state_from_sequence(op: Builder, node: Node) -> list[Value] | None:
    """Y_h is the step of Y that each direction reaches last."""
    if node.output.is_used or node.arg("layout"):
        return None
    require(not node.input("sequence_lens"), "its sequences may end early")
    y, _, *cell = _with_changes(op, node)
    steps, directions, batch, hidden = y.shape
    ends = [0 if backwards else steps - 1 for backwards in _directions(node)]
    last = [narrow(op, lane, 0, end, end + 1) for lane, end in zip(pieces(op, y, 1, directions), ends)]
    return [y, reshape(op, join(op, last, 1), [directions, batch, hidden]), *cell]


@rule("RNN", "GRU", "LSTM")
def directions_side_by_side(op: Builder, node: Node) -> list[Value] | None:
    """A layer that runs both ways is a forward one of twice the width, over the input beside its reverse.

    Its weights are block-diagonal. Unrolled, it has half the nodes, and some importers' time grows with their cube.
    """
    if node.arg("direction") != "bidirectional" or node.arg("layout") or "activations" in node.attrs:
        return None
    x, w, r = node.inputs[:3]
    steps, batch, _ = x.shape
    hidden, lengths = r.shape[2], node.input("sequence_lens")
    require(not lengths or _is_all(lengths, steps), "its sequences may end early")

    def reverse(sequence: Value) -> Value:
        return op.Gather(sequence, np.arange(steps)[::-1], axis=0)

    def widened(weights: np.ndarray) -> Value:
        """Gate by gate, the forward rows and then the backward ones."""
        rows = weights.reshape(2, -1, hidden, *weights.shape[2:]).swapaxes(0, 1)
        return op.constant(rows.reshape(1, -1, *weights.shape[2:]), weights.dtype)

    def diagonal(matrices: Value) -> Value:
        forward, backward = matrices.values
        zeros = np.zeros_like(forward)
        return widened(np.stack([np.hstack([forward, zeros]), np.hstack([zeros, backward])]))

    changes = {"X": op.Concat(x, reverse(x), axis=2), "W": diagonal(w), "R": diagonal(r)}
    changes |= {name: widened(given.values) for name in ("B", "P") if (given := node.input(name))}
    for name in ("initial_h", "initial_c"):
        if state := node.input(name):
            changes[name] = reshape(op, transpose(op, state, [1, 0, 2]), [1, batch, 2 * hidden])
    y, *states = _with_changes(op, node, direction=None, hidden_size=2 * hidden, **changes)
    ahead, behind = pieces(op, y, 3, 2)
    states = [state and transpose(op, reshape(op, state, [batch, 2, hidden]), [1, 0, 2]) for state in states]
    return [op.Concat(ahead, reverse(behind), axis=1), *states]


@rule("RNN", "GRU", "LSTM")
def unroll_recurrence(op: Builder, node: Node) -> list[Value]:
    """One Gemm projects the whole input; then each step is a Gemm of the state, a Split and the gates.

    The batch is the first axis of every step, and a first state of zeros is left out of the sums.
    """
    batch_first = [0, 1, 2] if node.arg("layout") else [1, 0, 2]
    x = transpose(op, node.inputs[0], batch_first)
    (batch, steps, _), hidden, directions = x.shape, node.inputs[2].shape[2], _directions(node)
    check_steps(steps)
    layers = (other for other in op.graph.nodes if other.kind in DEFAULT_ACTIVATIONS and other.is_linked)
    in_all = sum(other.inputs[0].shape[other.arg("layout", 0)] for other in layers if other.inputs[0].is_static)
    require(in_all <= MAX_STEPS_IN_ALL, f"the model's recurrent layers take more than {MAX_STEPS_IN_ALL} steps in all")
    running: list[Value] = []  # for each step, 1 for the sequences that have not ended, and else 0
    if (lengths := node.input("sequence_lens")) and not _is_all(lengths, steps):
        lengths = op.Cast(reshape(op, lengths, [batch, 1]), to=x.dtype)
        running = [op.Clip(lengths - t, 0.0, 1.0) for t in range(steps)]

    sequences, finals, activations = [], [], _activations(op, node)
    for index, backwards in enumerate(directions):
        cell = Cell(op, node, index, [next(activations) for _ in DEFAULT_ACTIVATIONS[node.op]])
        sequence, final = cell.run(x, range(steps)[:: -1 if backwards else 1], running)
        sequences.append(join(op, [reshape(op, h, [batch, 1, 1, hidden]) for h in sequence], 1))
        finals.append(final)
    y = join(op, sequences, 2)
    states = [reshape(op, join(op, parts, 1), [batch, len(directions), hidden]) for parts in zip(*finals)]
    y = y if node.arg("layout") else transpose(op, y, [1, 2, 0, 3])
    return [y, *(transpose(op, state, batch_first) for state in states)]


@dataclass
class Cell:
    """One direction of a layer."""

    op: Builder
    node: Node
    direction: int
    activations: list[Activation]

    def __post_init__(self) -> None:
        self.w, self.r = (self._own(x, 0) for x in self.node.inputs[1:3])
        bias, peepholes = (self._given(name, 0) for name in ("B", "P"))
        self.peepholes: State = [*pieces(self.op, peepholes, 0, 3)] if peepholes else [None] * 3
        self.bias = self.reset_bias = None
        if bias:
            outer, inner = pieces(self.op, bias, 0, 2)
            if self.node.arg("linear_before_reset"):  # the reset gate scales this part, so it stays in the loop
                *gates, self.reset_bias = pieces(self.op, inner, 0, 3)
                inner = join(self.op, [*gates, self.op.constant(np.zeros(self.reset_bias.shape), bias.dtype)], 0)
            self.bias = outer + inner
        if self.node.op == "GRU":
            hidden = self.r.shape[1]
            self.r, self.r_candidate = self.op.Split(self.r, [2 * hidden, hidden], axis=0)

    def run(self, x: Value, order: range, running: list[Value]) -> tuple[list[Value], list[Value]]:
        """The output of each step, and the last state."""
        op, (batch, steps, features), gates = self.op, x.shape, self.w.shape[0]
        projected = op.Gemm(reshape(op, x, [batch * steps, features]), self.w, self.bias, transB=1)
        inputs = pieces(op, reshape(op, projected, [batch, steps, gates]), 1, steps) if steps > 1 else [projected]
        formulas: dict[str, Callable[..., list[Value]]] = {"RNN": self._rnn, "GRU": self._gru, "LSTM": self._lstm}
        names = ["initial_h", "initial_c"] if self.node.op == "LSTM" else ["initial_h"]
        state: list[Any] = [self._given(name, self.node.arg("layout", 0)) for name in names]
        starts_from_zero = not any(state)
        outputs = {}
        for t in order:
            new = formulas[self.node.op](reshape(op, inputs[t], [batch, gates]), *state)
            new = [part * running[t] for part in new] if running else new
            outputs[t] = new[0]
            state = [_plus(part, old and old * (1 - running[t])) for part, old in zip(new, state)] if running else new
        if running and not starts_from_zero:  # an empty sequence ends in zeros
            state = [part * running[0] for part in state]
        return [outputs[t] for t in range(steps)], state

    def _rnn(self, x: Value, h: Value | None) -> list[Value]:
        return [self._gate(0, _plus(x, self._times(h, self.r)))]

    def _gru(self, x: Value, h: Value | None) -> list[Value]:
        hidden = self.r.shape[1]
        gates, candidate = self.op.Split(x, [2 * hidden, hidden], axis=1)
        update, reset = pieces(self.op, self._gate(0, _plus(gates, self._times(h, self.r))), 1, 2)
        if self.node.arg("linear_before_reset"):
            recalled = self._times(h, self.r_candidate, self.reset_bias)
            recalled = recalled and reset * recalled
        else:
            recalled = self._times(h and reset * h, self.r_candidate)
        candidate = self._gate(1, _plus(candidate, recalled))
        return [candidate + update * (h - candidate) if h else candidate - update * candidate]

    def _lstm(self, x: Value, h: Value | None, c: Value | None) -> list[Value]:
        total, is_coupled = _plus(x, self._times(h, self.r)), self.node.arg("input_forget")
        if c and not (is_coupled or any(self.peepholes)):  # the usual step, in which one activation serves three gates
            gates, candidate = self.op.Split(total, [3 * c.shape[1], c.shape[1]], axis=1)
            i, o, f = pieces(self.op, self._gate(0, gates), 1, 3)
            cell = i * self._gate(1, candidate) + c * f
            return [o * self.activations[2](cell), cell]
        i, o, f, candidate = pieces(self.op, total, 1, 4)
        peep_i, peep_o, peep_f = self.peepholes
        i = self._gate(0, _plus(i, c and peep_i and c * peep_i))
        cell = i * self._gate(1, candidate)
        if c:
            cell += c * (1 - i if is_coupled else self._gate(0, _plus(f, peep_f and c * peep_f)))
        return [self._gate(0, _plus(o, peep_o and cell * peep_o)) * self.activations[2](cell), cell]

    def _gate(self, activation: int, x: Value) -> Value:
        limit = self.node.arg("clip")
        return self.activations[activation](self.op.Clip(x, -limit, limit) if limit else x)

    def _times(self, h: Value | None, weight: Value, bias: Value | None = None) -> Value | None:
        return self.op.Gemm(h, weight, bias, transB=1) if h else bias

    def _given(self, name: str, axis: int) -> Value | None:
        x = self.node.input(name)
        return self._own(x, axis) if x and not _is_all(x, 0) else None

    def _own(self, x: Value, axis: int) -> Value:
        """This direction's part of an input."""
        part = narrow(self.op, x, axis, self.direction, self.direction + 1)
        return reshape(self.op, part, x.shape[:axis] + x.shape[axis + 1 :])


def _activations(op: Builder, node: Node) -> Iterator[Activation]:
    """The functions of all directions in turn. Each takes the next alpha and beta only if it has a use for them."""
    given = [iter(node.arg(name, [])) for name in ("activation_alpha", "activation_beta")]

    def activation(name: str) -> Activation:
        require(name.lower() in ACTIVATIONS, f"its activation {name} is unknown")
        formula, defaults = ACTIVATIONS[name.lower()]
        numbers = [next(numbers, default) for numbers, default in zip(given, defaults)]
        return lambda x: formula(op, x, *numbers)

    return map(activation, node.arg("activations") or DEFAULT_ACTIVATIONS[node.op] * 2)


def _with_changes(op: Builder, node: Node, wanted: list[bool] | None = None, **changes: Any) -> list[Value]:
    """The layer with some arguments changed, and with its whole sequence among the outputs."""
    assert node.schema is not None
    inputs = {formal.name: x for formal, x in zip(node.schema.inputs, node.inputs)}
    wanted = wanted or ([True, *map(bool, node.outputs[1:])] if len(node.outputs) > 1 else [True, False])
    return op.at(node.opset).call(node.op, outputs=wanted, **(inputs | node.attrs | changes))


def _directions(node: Node) -> list[bool]:
    """Whether each direction runs backwards."""
    return {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[node.arg("direction")]


def _is_all(x: Value | None, number: int) -> bool:
    return x is not None and x.is_constant and bool((x.values == number).all())


def _plus(x: Value, term: Value | None) -> Value:
    return x + term if term else x
