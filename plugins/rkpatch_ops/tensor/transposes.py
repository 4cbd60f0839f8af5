"""Transposes of more than four axes."""

from __future__ import annotations

import itertools
import math

from rkpatch import Builder, Node, Value, require, rule
from rkpatch_ops.helpers.layout import reshape
from rkpatch_ops.helpers.views import View


@rule("Transpose")
def transpose_in_four_axes(op: Builder, node: Node) -> Value | None:
    """Merge the axes that stay together. If more than four are left, bring them forward one run at a time."""
    (x,) = node.inputs
    if x.rank <= 4:
        return None
    view = View.of(x.shape).then(node)
    require(view and x.size, "it is empty")
    assert view is not None
    sizes, goal = view.as_transpose()
    if len(sizes) <= 4:
        return view.build(op, x)
    order = list(range(len(sizes)))
    while order != goal:
        done = next(index for index, axis in enumerate(order) if axis != goal[index])
        start = order.index(goal[done])
        stop = start + len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], zip(order[start:], goal[done:]))))
        blocks = order[:done], order[done:start], order[start:stop], order[stop:]
        x = op.Transpose(
            op.Reshape(x, [math.prod(sizes[axis] for axis in block) for block in blocks]), perm=[0, 2, 1, 3]
        )
        order = blocks[0] + blocks[2] + blocks[1] + blocks[3]
    return reshape(op, x, node.output.shape)
