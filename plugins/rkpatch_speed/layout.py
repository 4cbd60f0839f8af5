"""Move elementwise work across layout operators, to where it joins a Conv or lets two Transposes cancel."""

from __future__ import annotations

import numpy as np

from rkpatch import ELEMENTWISE, RESHAPES, Builder, Node, Value, require, rule
from rkpatch_speed.layers import activated, again
from rkpatch_timing.fusion import ACTIVATIONS, Activation, activation_ending_in, has_weights, is_read_only_by

MOVES = RESHAPES | {"Transpose", "Concat"}
RISING = {"Relu", "Clip", "Sigmoid", "Tanh"}  # these may also change places with a MaxPool
MOST_NODES = 8  # between two Transposes


@rule(*sorted(ACTIVATIONS), "Mul", for_speed=True)
def activation_into_convs(op: Builder, node: Node) -> Value | None:
    """f(Concat(a, b)) = Concat(f(a), f(b)), and so across Reshapes, Transposes and a MaxPool, back to the Convs."""
    activation = activation_ending_in(node)
    if not activation or not activation.x.producer or not _commutes(activation, activation.x.node):
        return None
    require(is_read_only_by(*activation), "other layers need the tensor before the activation")
    return _moved(op, activation, activation.x)


def _commutes(activation: Activation, node: Node) -> bool:
    is_pool = node.kind == "MaxPool" and len(node.writes) == 1
    return node.kind in MOVES or (is_pool and activation.nodes[0].op in RISING)


def _moved(op: Builder, activation: Activation, x: Value) -> Value:
    if has_weights(x.node):
        return activated(op, activation, x)
    require(_commutes(activation, x.node), "no Conv makes this part")
    data = x.node.inputs if x.node.op == "Concat" else x.node.inputs[:1]
    return again(op, x.node, *(_moved(op, activation, part) for part in data))


@rule("Transpose", for_speed=True)
def transposes_cancelled(op: Builder, node: Node) -> Value | None:
    """Elementwise work between a Transpose and its inverse needs neither."""
    (y,), perm = node.inputs, node.arg("perm")
    if perm is None or not y.producer or y.node.kind not in ELEMENTWISE:
        return None
    inverse, twins = np.argsort(perm).tolist(), dict[Value, Value]()

    def turned(x: Value) -> Value:
        if not x or (x.is_constant and x.rank == 0):
            return x
        if x.is_constant:
            return op.constant(x.values.reshape((1,) * (y.rank - x.rank) + x.shape).transpose(perm), x.dtype)
        if x.node.kind == "Transpose" and x.node.arg("perm") == inverse:
            return x.node.inputs[0]
        is_plain = x.node.kind in ELEMENTWISE and len(x.node.outputs) == 1 and x.rank == y.rank and x.node.opset > 6
        require(is_plain and len(twins) < MOST_NODES, "an operand does not come through the inverse Transpose")
        if x not in twins:
            twins[x] = x  # it counts while its operands are turned
            twins[x] = again(op, x.node, *map(turned, x.node.inputs))
        return twins[x]

    return turned(y)
