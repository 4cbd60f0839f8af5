"""Run the engine on a graph that is not the model itself, such as a subgraph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from rkpatch.ir.graph import Graph
from rkpatch.ir.nodes import Node, Value
from rkpatch.rewrite.engine import Engine
from rkpatch.rewrite.records import Dropped
from rkpatch.rewrite.rules import Rule
from rkpatch.runtime.samples import noise
from rkpatch.target.findings import Finding
from rkpatch.target.legality import Legality
from rkpatch.target.profiles import Target


class _OpsetOnly(Legality):
    def findings(self, node: Node) -> list[Finding]:
        return [] if node.bodies or self.opset in node.opsets else super().findings(node)


class OpsetRewriter:
    """Applies rules to the nodes that an opset lacks. Nodes with subgraphs are left as they are."""

    def __init__(self, rules: Sequence[Rule], opset: int) -> None:
        self._engine = Engine(_OpsetOnly(Target("onnx", unlisted="npu", custom="npu"), opset), rules)

    def rewrite(self, graph: Graph, examples: Mapping[Value, Value]) -> None:
        """Each rewrite is verified on noise, if every input, or else its entry in `examples`, has a static shape."""
        like = {value.name: value if value.is_static else examples.get(value, value) for value in graph.inputs}
        can_run = all(value.is_static and value.known_dtype is not None for value in like.values())
        self._engine.mend(graph, [{name: noise(value) for name, value in like.items()}] if can_run else [])

    @property
    def dropped(self) -> list[Dropped]:
        """The rules that were faulty."""
        return list(self._engine.dropped.values())
