"""Branches that are chosen at run time."""

from __future__ import annotations

from rkpatch import Builder, Decline, InvalidNode, Node, Value, require, rule
from rkpatch_ops.helpers.layout import reshape

INDEXED = {"Gather", "GatherElements", "GatherND", "ReverseSequence", "ScatterElements", "ScatterND", "TensorScatter"}


@rule("If")
def if_as_where(op: Builder, node: Node) -> list[Value]:
    """where(condition, then, else), with both branches computed."""
    try:
        branches = [op.inline(node, node.arg(name)) for name in ("then_branch", "else_branch")]
    except InvalidNode as error:
        raise Decline(f"one branch does not fit these shapes: {error}") from error
    for made in op.nodes:
        require(not _may_fail(made), f"the {made.kind} of a branch may fail where that branch is not taken")
    for a, b in zip(*branches):
        require(a.shape == b.shape, f"the branches give the shapes {list(a.shape)} and {list(b.shape)}")
    (condition,) = node.inputs
    return [op.Where(reshape(op, condition, [1] * a.rank), a, b) for a, b in zip(*branches)]


def _may_fail(node: Node) -> bool:
    """Whether the condition may be what keeps an index in range, a divisor from zero, or a loop finite."""
    if node.schema is None or (node.bodies and node.op != "If"):
        return True
    if node.op == "If":
        return any(inner.op_type in {*INDEXED, "Div", "Mod", "Loop", "If"} for b in node.bodies for inner in b.node)
    takes_integers = node.op in INDEXED or node.op in ("Div", "Mod")
    return takes_integers and any(not x.is_constant and x.dtype.kind in "iu" for x in node.reads[1:])
