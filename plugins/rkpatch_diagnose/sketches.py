"""A few nodes, reduced to what a drawing of them needs."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from rkpatch import Job, Node, Rewrite, StashKey, Value, spell_shape, upstream

MOST = 16
DRAWN = StashKey[frozenset[Hashable]]()


@dataclass(frozen=True)
class Box:
    """A node in a drawing of a rewrite, or with no `op` a tensor that comes from outside."""

    op: str
    shape: str
    sources: list[int]  # the earlier boxes that it reads


def draw_first_of_kind(job: Job, rewrite: Rewrite, before: Sequence[Node], after: Sequence[Node]) -> None:
    """Fill `before` and `after` of a rewrite's record. They stay empty if one of its kind has been drawn."""
    drawn = job.stash.get(DRAWN, frozenset())
    rewrite.extra |= {"before": [], "after": []}
    if rewrite.kind not in drawn:
        rewrite.extra |= {"before": sketch(before), "after": sketch(after)}
        job.stash[DRAWN] = drawn | {rewrite.kind}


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
