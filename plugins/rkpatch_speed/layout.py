"""Move an activation back across layout operators, to where it joins a Conv."""

from __future__ import annotations

from rkpatch import RESHAPES, Builder, Node, Value, require, rule
from rkpatch_speed.layers import activated, again
from rkpatch_timing.fusion import ACTIVATIONS, Activation, activation_ending_in, has_weights, is_read_only_by

MOVES = RESHAPES | {"Transpose", "Concat"}
RISING = {"Relu", "Clip", "Sigmoid", "Tanh"}  # these may also change places with a MaxPool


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
