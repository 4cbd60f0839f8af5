"""Choose the layers to tile."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence

import rkpatch
from rkpatch import (
    ELEMENTWISE,
    RESHAPES,
    Builder,
    Decline,
    Graph,
    Job,
    Node,
    Pattern,
    Stage,
    StashKey,
    Target,
    Value,
    graph_pass,
    require,
)
from rkpatch_ops.general.node_order import DECODED
from rkpatch_ops.helpers.npu_sizes import LONG_AXIS
from rkpatch_ops.helpers.parts import fenced_in_place
from rkpatch_ops.tiling.borders import fenced_concat, fenced_split
from rkpatch_ops.tiling.operators import Results, tiled
from rkpatch_ops.tiling.tiles import long_axis

IS_DONE = StashKey[bool]()  # the rules make long views of their own, which must stay whole
KEEP_THE_LAYOUT = ELEMENTWISE | RESHAPES | {"Concat", "Conv", "ConvTranspose"}
BOX_HEADS = list(map(Pattern, DECODED))
CLASSIFIERS = RESHAPES | {"MatMul", "Gemm", "Add", "Softmax"}


@graph_pass(Stage.SIMPLIFY)
def tile_long_axes(job: Job) -> bool:
    """Compute the layers around a long axis for a few thousand of its elements at a time.

    A compiler puts Reshapes and Transposes of its own between layers, and those break on an axis above the
    profile's `longest_axis`. No limit on a single node can foresee them.
    """
    if "longest_axis" not in job.target.settings or job.stash.get(IS_DONE):
        return False
    job.stash[IS_DONE] = True
    chosen = {node for region in _regions(job.graph.nodes) if _is_fragile(region, job.target) for node in region}
    if not sum(_tile(job.graph, node) for node in job.graph.nodes if node in chosen):
        return False
    job.graph.sort()
    origins = {node.origin for node in chosen}
    for node in reversed(job.graph.nodes):
        if node.is_linked and node.origin in origins:
            _replace(job.graph, node, _fenced_border)
    return True


def _is_fragile(region: Sequence[Node], target: Target) -> bool:
    """The head of a YOLO and the classes of a last layer have rules of their own, which cost less."""
    if any(pattern.at(node) for node in region for pattern in BOX_HEADS) and any(map(_joins_levels, region)):
        return False
    length = max((max(x.shape) for node in region if node.op not in KEEP_THE_LAYOUT for x in _long(node)), default=0)
    makes_classes = all(node.op in CLASSIFIERS for node in region) and any(map(_makes_columns, region))
    return length > (
        target.settings.get("most_classes", math.inf) if makes_classes else target.settings["longest_axis"]
    )


def _joins_levels(node: Node) -> bool:
    return node.op == "Concat" and all(x.producer and x.producer.op in RESHAPES for x in node.inputs)


def _makes_columns(node: Node) -> bool:
    return node.op in ("MatMul", "Gemm") and _long(node) == [node.output] and node.output.shape[-1] > LONG_AXIS


def _long(node: Node) -> list[Value]:
    computed = (x for x in (*node.reads, *node.writes) if x.is_static and not x.is_constant)
    return [x for x in computed if max(x.shape, default=0) > LONG_AXIS]


def _regions(nodes: Sequence[Node]) -> Iterator[list[Node]]:
    """The groups of nodes that long tensors connect."""
    left = dict.fromkeys(filter(_long, nodes))
    while left:
        region = [left.popitem()[0]]
        for node in region:
            for other in (other for x in _long(node) for other in (x.producer, *x.readers) if other in left):
                del left[other]
                region.append(other)
        yield region


def _tile(graph: Graph, node: Node) -> bool:
    made = _replace(graph, node, tiled) if node.is_linked and _long(node) else None
    for each in made or ():
        if each.op == "Split" and each.is_linked:
            _share(graph, each)
    for each in made or ():
        if each.op not in ("Split", "Concat"):
            _tile(graph, each)
    return made is not None


def _share(graph: Graph, split: Node) -> None:
    """Give the tiles to the tensor's other readers too. A Conv takes it better whole."""
    x = split.inputs[0]
    if others := [node for node in x.readers if node is not split and "Conv" not in node.op]:
        rkpatch.redirect(x, Builder(graph, split).Concat(*split.outputs, axis=split.arg("axis")), others)


def _fenced_border(op: Builder, node: Node) -> Results:
    require(node.kind in ("Split", "Concat"), "it is no border")
    whole = node.output if node.op == "Concat" else node.inputs[0]
    if node.op == "Split" and long_axis(whole) is None and node.name != node.origin:  # before a Reshape to a long axis
        return [fenced_in_place(op, part) for part in op.like_all(node)]
    require((axis := node.arg("axis") % whole.rank) == long_axis(whole), "it is not along the long axis")
    return fenced_concat(op, node, axis) if node.op == "Concat" else fenced_split(op, node, axis)


def _replace(graph: Graph, node: Node, build: Callable[[Builder, Node], Results]) -> list[Node] | None:
    """The nodes that have taken the place of `node`, unless `build` declines."""
    with contextlib.suppress(Decline):
        with Builder(graph, node).active() as op:
            results = build(op, node)
        rkpatch.replace(node, results, op)
        return op.nodes
    return None
