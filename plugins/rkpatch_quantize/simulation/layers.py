"""Group nodes into the layers that a compiler makes of them. Only what passes between layers is rounded."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Sequence
from functools import cached_property

from rkpatch import ELEMENTWISE, LAYOUT, Graph, Node, Value
from rkpatch_quantize.simulation.weights import Weights, is_float

KEEPS_SCALE = (LAYOUT - {"Concat"}) | {"MaxPool"}  # each element of the result is one of the input
CLAMPS = {"Relu", "Clip"}
AFFINE = {"Add", "Sub", "Mul", "Div", "BatchNormalization"}
ACTIVATIONS = AFFINE | CLAMPS | {
    "Elu", "Erf", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "Pow", "PRelu", "Sigmoid", "Softplus",
    "Tanh",
}  # fmt: skip
LONGEST_FUNCTION = 12  # nodes


class Layer:
    """Nodes that run as one. The last makes its results."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes, self.outputs = nodes, nodes[-1].writes
        inner = {value for node in nodes for value in node.writes}
        read = dict.fromkeys(value for node in nodes for value in node.reads if value not in inner)
        self.inputs = [value for value in read if not value.is_constant]
        self.weights = Weights.of(nodes[0])

    def __repr__(self) -> str:
        return repr(self.nodes[0])

    @cached_property
    def operands(self) -> list[Value]:
        """Constants that are quantized as tensors are, such as a position embedding or a mask."""
        nodes = [] if self.weights else [n for n in self.nodes if n.kind in ELEMENTWISE or n.kind == "Concat"]
        return [
            value for node in nodes for value in node.reads if value.is_constant and is_float(value) and value.size > 1
        ]

    @property
    def keeps_scale(self) -> bool:
        return all(node.kind in KEEPS_SCALE for node in self.nodes) and not self.nodes[0].inputs[0].is_constant

    @property
    def multiplications(self) -> int:
        """Roughly its work. Moving an element takes as long as a few dozen."""
        moved = 32 * sum(value.size for value in self.outputs if is_float(value))
        if not self.weights:
            return moved
        y = self.nodes[0].output
        return moved + y.size * self.weights.constant.size // y.shape[self.weights.channel_axis(y)]


def fuse(graph: Graph, fuses_activations: bool) -> list[Layer]:
    """In an order that runs."""
    taken: set[Node] = set()
    ends: dict[Node, Layer] = {}
    for node in graph.nodes:
        if node in taken:
            continue
        nodes = (fuses_activations and (_attention(node) or _normalization(node))) or [node]
        nodes = nodes if taken.isdisjoint(nodes) else [node]
        if len(nodes) > 1 or Weights.of(node):
            takes_any = fuses_activations and len(nodes) == 1
            nodes += _epilogue(nodes[-1].output, ACTIVATIONS if takes_any else AFFINE | CLAMPS)
        elif node.kind not in KEEPS_SCALE and len(node.writes) == 1:
            nodes += _function_of(node.writes[0], CLAMPS)
        taken.update(nodes)
        ends[nodes[-1]] = Layer(nodes)
    return [ends[node] for node in graph.nodes if node in ends]


def _epilogue(x: Value, kinds: Container[str]) -> list[Node]:
    """Scales and offsets, then one activation."""
    nodes: list[Node] = []
    while more := _function_of(x, kinds):
        nodes, x = nodes + more, more[-1].output
        if any(node.kind not in AFFINE for node in more):
            ending = _function_of(x, ("Mul", "Div"))  # as in a HardSwish that is spelt out
            return nodes + ending if len(ending) == 1 and min(value.size for value in ending[0].inputs) == 1 else nodes
    return nodes


def _function_of(x: Value, kinds: Container[str]) -> list[Node]:
    """The fewest nodes that turn `x`, which nothing else reads, into one other tensor: x * Sigmoid(x), say."""
    for nodes, escaping in _growing(x, lambda node: node.kind in kinds):
        if len(escaping) == 1 and x not in escaping:
            return nodes if is_float(x) and is_float(escaping[0]) and escaping[0].shape == x.shape else []
    return []


def _normalization(first: Node) -> list[Node]:
    """A LayerNorm or an RMSNorm that is spelt out."""
    if first.kind not in ("ReduceMean", "Pow"):
        return []
    x = first.inputs[0]
    for nodes, escaping in _growing(x, lambda node: node.kind in AFFINE | {"ReduceMean", "Pow", "Sqrt", "Reciprocal"}):
        results = [value for value in escaping if value is not x]
        is_closed = results == nodes[-1].writes and results[0].known_shape == x.known_shape
        if is_closed and first in nodes and {"ReduceMean", "Sqrt"} <= {node.kind for node in nodes}:
            return nodes
    return []


def _attention(first: Node) -> list[Node]:
    """Softmax(q @ k, scaled and masked) @ v"""
    nodes = [first]
    if first.kind != "MatMul" or Weights.of(first):
        return []
    while len(readers := nodes[-1].output.readers) == 1 and not nodes[-1].output.is_output:
        nodes += readers
        if nodes[-2].kind == "Softmax":
            return nodes if nodes[-1].kind == "MatMul" else []
        if nodes[-1].kind not in ("Add", "Mul", "Div", "Softmax"):
            break
    return []


def _growing(x: Value, admits: Callable[[Node], bool]) -> Iterator[tuple[list[Node], list[Value]]]:
    """More and more nodes that depend on `x` alone, each time with the tensors that others still read."""
    nodes: list[Node] = []
    known = [x]
    while len(nodes) < LONGEST_FUNCTION:
        readers = (reader for value in known for reader in value.readers if reader not in nodes and admits(reader))
        node = next((r for r in readers if all(value.is_constant or value in known for value in r.reads)), None)
        if node is None:
            return
        nodes, known = [*nodes, node], known + node.writes
        yield nodes, [v for v in known if v.is_output or any(reader not in nodes for reader in v.readers)]
