"""Which nodes a compiler joins into one layer."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from rkpatch import WEIGHTED, Node, Pattern, Value

ERF_GATE = "Add(Erf((Div | Mul)(x, _)), 1)"
FORMULAS = [
    Pattern(text)
    for text in (
        "Mul(x, (Sigmoid | HardSigmoid)(x))",
        "(Div | Mul)(Mul(x, Clip(Add(x, 3), ...)), _)",
        "Mul(x, Div(Clip(Add(x, 3), ...), 6))",
        f"Mul(Mul(x, {ERF_GATE}), 0.5)",
        f"Mul(x, Mul({ERF_GATE}, 0.5))",
        f"Mul(Mul(x, 0.5), {ERF_GATE})",
        "Mul(x, Tanh(Softplus(x)))",
    )
]
NORMS = [
    Pattern(f"Div({value}, Sqrt(Add(ReduceMean(Pow({name}, 2), ...), _)))")
    for value, name in (("d := Sub(x, ReduceMean(x, ...))", "d"), ("x", "x"))
]
ATTENTIONS = [
    Pattern(mixed.format(f"Softmax({scores})"))
    for mixed in ("MatMul({}, _)", "MatMul(_, Transpose({}))", "MatMul(Where(_, _, {}), _)")
    for product in ("MatMul(_, _)", "(Mul | Div)(MatMul(_, _), _)")
    for scores in (product, f"Add({product}, _)")
]
LARGEST = 8  # nodes of one layer
STRAIGHT = {"Relu", "LeakyRelu", "PRelu"}  # only these share a Conv's layer with a sum
BY_TABLE = {"Elu", "Erf", "Gelu", "HardSigmoid", "HardSwish", "Mish", "Sigmoid", "Softplus", "Swish", "Tanh"}
ACTIVATIONS = STRAIGHT | BY_TABLE | {"Clip"}
AFFINE = {"Add", "Sub", "Mul", "Div", "BatchNormalization"}


class Activation(NamedTuple):
    """A function of each element of `x`. Its nodes stand from the last to the first."""

    x: Value
    nodes: Sequence[Node]


def activation_ending_in(node: Node) -> Activation | None:
    if match := next(filter(None, (pattern.at(node) for pattern in FORMULAS)), None):
        return Activation(match.names["x"], match.nodes)
    is_plain = node.kind in ACTIVATIONS and all(value.is_constant for value in node.reads[1:])
    return Activation(node.inputs[0], [node]) if is_plain else None


def activation_around(node: Node) -> Activation | None:
    match = next(_around(node, FORMULAS), None)
    return activation_ending_in(match[0] if match else node)


def norm_around(node: Node) -> Sequence[Node] | None:
    return next(_around(node, NORMS), None)


def attention_around(node: Node) -> Sequence[Node] | None:
    return next(_around(node, ATTENTIONS), None)


def _around(node: Node, patterns: Sequence[Pattern]) -> Iterator[Sequence[Node]]:
    """As `Pattern.around`, with one walk for all the patterns. The nodes of one layer have few readers."""
    if not (patterns := [pattern for pattern in patterns if node.op in pattern.ops]):
        return
    roots = [node]
    for root in roots:
        yield from (match.nodes for pattern in patterns if (match := pattern.at(root)) and node in match.nodes)
        later = (reader for x in root.writes for reader in x.readers if reader not in roots)
        roots += [reader for reader in later if len(roots) < LARGEST and any(reader.op in p.ops for p in patterns)]


def has_weights(node: Node) -> bool:
    return node.kind in WEIGHTED and not node.inputs[0].is_constant and node.inputs[1].is_constant


def is_read_only_by(x: Value, readers: Sequence[Node]) -> bool:
    return not x.is_output and all(reader in readers for reader in x.readers)


def scaled_operand(node: Node) -> Value | None:
    """The tensor that a node scales or shifts by constants, one for each channel at most."""
    computed = [x for x in node.reads if not x.is_constant]
    if node.kind not in AFFINE or len(computed) != 1 or (node.op == "Div" and node.inputs[0].is_constant):
        return None
    return computed[0] if all(x.size == max(x.shape, default=1) for x in node.reads if x.is_constant) else None


def source_of(x: Value, readers: Sequence[Node], through: Container[str] = ()) -> Node | None:
    """The node that x comes from, past scales, shifts and the operators `through`, if nothing else reads the way."""
    while (node := x.producer) and is_read_only_by(x, readers):
        if (earlier := node.inputs[0] if node.kind in through else scaled_operand(node)) is None:
            return node
        x, readers = earlier, [node]
    return None


def is_fused(activation: Activation) -> bool:
    source = source_of(*activation)
    return bool(source and (has_weights(source) or (activation.nodes[0].op in STRAIGHT and fused_addend(source))))


def is_folded(node: Node) -> bool:
    """Whether it is a scale or a shift that goes into the weights of the layer before it, or of the one after it."""
    if (x := scaled_operand(node)) is None:
        return False
    source = source_of(x, [node])
    if source and (has_weights(source) or source.op.endswith("Normalization") or norm_around(source)):
        return True
    while len(readers := node.output.readers) == 1 and not node.output.is_output:
        if not scaled_operand(node := readers[0]):
            return node.op == "Conv" and has_weights(node) and not any(node.arg("pads", ()))
    return False


def fused_addend(node: Node) -> Value | None:
    """What a layer with weights reads besides its input, if this Add joins that layer."""
    if node.kind == "Add" and not scaled_operand(node):
        for x, other in (node.inputs, node.inputs[::-1]):
            source = source_of(x, [node], STRAIGHT)
            if source and has_weights(source) and x is not other and x.shape == node.output.shape:
                return other
    return None
