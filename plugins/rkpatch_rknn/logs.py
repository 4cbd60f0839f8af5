"""Read rknn-toolkit2's log. Its return codes say little: a file that no board can run is written with a 0."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from rkpatch import Graph, Node, Target
from rkpatch_build import Layer, Problem, names_of, node_behind

TABLE = "Network Layer Information Table"
WEIGHTS_TABLE = "Const Tensor Information Table"
WEIGHT = re.compile(r"\] (\d+) .*\| .* (0x\w+) *$", re.MULTILINE)
LAYER = re.compile(r"\] (\d+)\s+(\S+)\s+(\S+)\s+(NPU|CPU|GPU)\s.*?\s\d+/\d+/(\d+)\s.*?\s\w*:(.*?) *$", re.MULTILINE)
ENDS = ("InputOperator", "OutputOperator")
NO_KERNEL = re.compile(r"No lowering found for: (.*?), node type = (\w+)")
REGISTER = re.compile(r"REGTASK: The bit width.*limit: (0x\w+), value: (0x\w+)")
UNSUPPORTED = re.compile(
    r"^E RKNN: \[[^\]]*\] (.*(?:only support|not support|REGTASK(?!: The bit width)).*)$", re.MULTILINE
)
FAULTY_RULE = re.compile(r"disable_rules=\['(\w+)'\]")
PHASE = re.compile(r"^[ID] (\w[\w -]*?) ?(?::\s+(\d+%|\d+/\d+)|\.\.\.)", re.MULTILINE)
WRITE_A_RULE = "write a rule for it (docs/plugins.md), or cut the model before it with --outputs"


def read_layers(log: str) -> tuple[list[Layer], dict[str, str]]:
    """The layers, and the type of each input and output. A dynamic model has a table for each shape; take the first."""
    table = [*log.split(TABLE), ""][1]
    weights = Counter[str]()
    for number, size in WEIGHT.findall(table.partition(WEIGHTS_TABLE)[2]):
        weights[number] += int(size, 16)
    rows = [
        Layer(name, op, device.lower(), dtype.lower(), int(cycles), weights[number])
        for number, op, dtype, device, cycles, name in LAYER.findall(table)
    ]
    return [row for row in rows if row.op not in ENDS], {row.name: row.dtype for row in rows if row.op in ENDS}


def faults(log: str, graph: Graph, target: Target) -> Iterator[Problem]:
    """What makes a file useless although the compiler wrote it."""
    names = names_of(graph)
    for name, op in dict.fromkeys(NO_KERNEL.findall(log)):
        yield Problem(f"the compiler has no kernel for {op}", WRITE_A_RULE, node_behind(name, names), "no_kernel")
    for limit, value in dict.fromkeys(REGISTER.findall(log)):
        cause = (
            f"a size of {int(value, 16)} does not fit one of the NPU's registers, which holds at most {int(limit, 16)}"
        )
        yield Problem(cause, WRITE_A_RULE, _some(_nodes_with(int(value, 16), graph)))
    for line in dict.fromkeys(UNSUPPORTED.findall(log)):
        suspects = [node for node in graph.nodes if re.search(rf"\b{re.escape(node.op)}\b", line)]
        blamed = [node for node in suspects if any(target.findings(node))] or suspects
        yield Problem(f"the compiler says: {line.strip()}", WRITE_A_RULE, _some(blamed))
    for layer in read_layers(log)[0]:
        if layer.device == "cpu" and not target.runs_on_cpu(layer.op):
            cause = f"{layer.op} falls to the CPU, where {target.name}'s runtime has no kernel for it"
            yield Problem(cause, WRITE_A_RULE, node_behind(layer.name, names))


def phase(text: str) -> str:
    """A word on what the compiler is doing, if these lines tell."""
    return "".join(" ".join(filter(None, found)) for found in PHASE.findall(text)[-1:])


def _nodes_with(number: int, graph: Graph) -> list[Node]:
    """The log names no layer for a broken register, so look for its value: in attributes, or else in shapes."""
    sizes = {number, number + 1}  # many registers hold a size less one
    in_attributes = [
        n for n in graph.nodes if any(isinstance(v, list) and sizes & set(np.ravel(v)) for v in n.attrs.values())
    ]
    return in_attributes or [n for n in graph.nodes if any(sizes & set(v.known_shape or ()) for v in n.reads)]


def _some(nodes: list[Node]) -> str:
    return " or ".join(list(dict.fromkeys(node.origin for node in nodes))[:3])
