"""Run the engine on a graph that is not the model itself, such as a subgraph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from rkpatch import Engine, Finding, Graph, Legality, Node, Rule, Target, Value, noise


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
        self._engine.run(graph, [{name: noise(value) for name, value in like.items()}] if can_run else [])

    @property
    def faults(self) -> dict[str, str]:
        """Why each faulty rule was dropped."""
        return {item.name: item.why for item in self._engine.dropped.values()}
