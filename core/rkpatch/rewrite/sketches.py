"""A few nodes, reduced to what a drawing of them needs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from rkpatch.ir.nodes import Node, Value, spell_shape, upstream

MOST = 16


@dataclass(frozen=True)
class Box:
    """A node in a drawing of a rewrite, or with no `op` a tensor that comes from outside."""

    op: str
    shape: str
    sources: list[int]  # the earlier boxes that it reads


def first_of_each_kind() -> Callable[[Any, Sequence[Node], Sequence[Node]], None]:
    """An `on_rewrite` for the engine, which fills `before` and `after` of the first Rewrite of each kind."""
    drawn: set[Hashable] = set()

    def draw(rewrite: Any, replaced: Sequence[Node], made: Sequence[Node]) -> None:
        if rewrite.kind not in drawn:
            drawn.add(rewrite.kind)
            rewrite.before, rewrite.after = sketch(replaced), sketch(made)

    return draw


def sketch(nodes: Sequence[Node]) -> list[Box]:
    inner = dict.fromkeys(value for node in nodes for value in node.writes)
    outer = {value for node in nodes for value in node.reads if value not in inner}
    boxes: list[Box] = []
    places: dict[Value, int] = {}
    for node in upstream(inner, outer)[:MOST]:
        computed = [value for value in node.reads if not value.is_constant]
        for value in computed:
            if value not in places:
                places[value] = len(boxes)
                boxes.append(Box("", spell_shape(value.known_shape), []))
        places |= dict.fromkeys(node.writes, len(boxes))
        boxes.append(Box(node.op, spell_shape(node.writes[0].known_shape), sorted({places[v] for v in computed})))
    return boxes
