"""What every vendor's log has: colours, a last error, and names that stem from the model's."""

from __future__ import annotations

import re
from collections.abc import Mapping

from rkpatch import Graph, Node

COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
EXCEPTION = re.compile(r"^[\w.]*(?:Error|Exception|Fail|Argument)\w*(?:$|: (?!Traceback).*)", re.MULTILINE)


def clean_log(output: bytes) -> str:
    """A process's output as text, without colours."""
    return COLOURS.sub("", output.decode(errors="replace")).replace("\r", "\n")


def last_line(log: str) -> str:
    return log.strip().rpartition("\n")[2]


def last_error(log: str) -> str:
    """The last Python exception in a log, or else its last line."""
    return next(reversed(EXCEPTION.findall(log)), last_line(log)).strip()[:400]


def names_of(graph: Graph) -> dict[str, Node]:
    """Each node, by its own name and by those of its outputs."""
    return {value.name: node for node in graph.nodes for value in node.writes} | {n.name: n for n in graph.nodes}


def node_behind(name: str, names: Mapping[str, Node]) -> str:
    """The user's node behind one of a compiler's names, which start with a node's name or a tensor's."""
    starts = (name[:length] for length in range(len(name), 0, -1))
    return next((names[start].origin for start in starts if start in names), name)
