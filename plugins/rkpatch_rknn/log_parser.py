"""Read the tables and the progress in rknn-toolkit2's log."""

from __future__ import annotations

import math
import re
from collections import Counter
from typing import NamedTuple

from rkpatch import Graph
from rkpatch_build import Layer, LayerError, names_of, node_behind

TABLE = "Network Layer Information Table"
WEIGHTS_TABLE = "Const Tensor Information Table"
WEIGHT = re.compile(r"\] (\d+) .*\| .* (0x\w+) *$", re.MULTILINE)
LAYER = re.compile(
    r"\] (\d+)\s+(\S+)\s+(\S+)\s+(NPU|CPU|GPU)\s(.*?)\s\d+/\d+/(\d+)\s.*?(\d+)\s+\w*:(.*?) *$", re.MULTILINE
)
MEMORY = {"weights": "Weight", "tensors": "Internal"}
NATIVE = re.compile(r"OutputOperator +(\S+) +\w+ +NC1HWC2 +\S+ +\(.*?(\d+)\)")
IO_OPERATORS = ("InputOperator", "OutputOperator")
ANALYSIS = re.compile(r"^\[(\w+)\] +(.+?) +(-?\d\.\d+) \|", re.MULTILINE)
ERROR_LINE = r"^E RKNN: .*"
APPLIED_RULE = re.compile(r"^D +(\w+): remove node = ", re.MULTILINE)
PHASE = re.compile(r"^[ID] (\w[\w -]*?) ?(?::\s+(\d+%|\d+/\d+)|\.\.\.)", re.MULTILINE)


class Stored(NamedTuple):
    """An input or an output inside the compiled model."""

    dtype: str
    channel_group: int | None  # the C2 of an output in NC1HWC2


def read_layers(log: str) -> list[Layer]:
    return [row for row in _read_table(log) if row.op not in IO_OPERATORS]


def read_tensors(log: str) -> dict[str, Stored]:
    """The graph's inputs and outputs, by name."""
    groups = {name: int(size) for name, size in NATIVE.findall([*log.split(TABLE), ""][1])}
    return {row.name: Stored(row.dtype, groups.get(row.name)) for row in _read_table(log) if row.op in IO_OPERATORS}


def _read_table(log: str) -> list[Layer]:
    """A dynamic model has a table for each shape; take the first."""
    table = [*log.split(TABLE), ""][1]
    weights = Counter[str]()
    for number, size in WEIGHT.findall(table.partition(WEIGHTS_TABLE)[2]):
        weights[number] += int(size, 16)
    layers = []
    for number, op, dtype, device, shapes, cycles, kilobytes, name in LAYER.findall(table):
        inputs, outputs = map(_shapes, ["", "", *shapes.split()][-2:])
        sizes = int(cycles), weights[number], int(kilobytes) * 1024
        layers.append(Layer(name, op, device.lower(), dtype.lower(), *sizes, inputs, [*outputs, ()][0]))
    return layers


def _shapes(text: str) -> list[tuple[int, ...]]:
    return [tuple(map(int, re.findall(r"\d+", shape))) for shape in re.findall(r"\([\d,]*\)", text)]


def read_memory(log: str) -> dict[str, int]:
    """The bytes that the runtime allocates. Of a dynamic model's shapes, the largest counts."""
    found = {use: re.findall(rf"Total {word} Memory Size: ([\d.e+]+)KB", log) for use, word in MEMORY.items()}
    return {use: round(1024 * max(map(float, sizes))) for use, sizes in found.items() if sizes}


def read_errors(analysis: str, graph: Graph) -> list[LayerError]:
    """The table has each layer's cosine; between vectors of one length, that gives their distance."""
    names = names_of(graph)
    return [
        LayerError(node_behind(name, names), op, math.sqrt(max(2 - 2 * float(cosine), 0)))
        for op, name, cosine in ANALYSIS.findall(analysis)
    ]


def applied_rules(log: str) -> list[str]:
    """The optimiser's rules that changed the graph, less those that only give it four axes."""
    return [rule for rule in dict.fromkeys(APPLIED_RULE.findall(log)) if "_to_4d_" not in rule]


def phase(text: str) -> str:
    """The compiler's current step, if these lines name one."""
    return "".join(" ".join(filter(None, found)) for found in PHASE.findall(text)[-1:])
