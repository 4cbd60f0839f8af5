"""Parse what every vendor's log has: colour codes, the last error, and the names of nodes."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from rkpatch import Graph, Node

COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
EXCEPTION = re.compile(r"(?:E +)?([\w.]{0,200}(?:Error|Exception|Fail|Argument)\w{0,60}(?:$|: (?!Traceback).*))")
TRACEBACK = "Traceback (most recent call last)"


def clean_log(output: bytes) -> str:
    """A process's output as text, without colours."""
    return COLOURS.sub("", output.decode(errors="replace")).replace("\r", "\n")


def without_particulars(message: str) -> str:
    """A message without its numbers and quoted layer names, so that errors of one kind are equal."""
    return re.sub(r"0x\w+|[\d.]+|'[^']*[\d/][^']*'", "", message)


def last_line(log: str) -> str:
    return log.strip().rpartition("\n")[2]


def last_exception(lines: Sequence[str]) -> int | None:
    """The index of the line with the last Python exception. A traceback that names none ends with the log."""
    for index in reversed(range(len(lines))):
        if EXCEPTION.match(lines[index].strip()):
            return index
        if TRACEBACK in lines[index]:
            return max(later for later in range(index, len(lines)) if lines[later].strip())
    return None


def last_error(log: str) -> str:
    """The last Python exception in a log, or else its last line."""
    index = last_exception(lines := log.split("\n"))
    return (last_line(log) if index is None else lines[index]).strip().removeprefix("E ").strip()[:400]


def names_of(graph: Graph) -> dict[str, Node]:
    """Each node, by its own name and by those of its outputs."""
    return {value.name: node for node in graph.nodes for value in node.writes} | {n.name: n for n in graph.nodes}


def find_node(name: str, names: Mapping[str, Node]) -> Node | None:
    """Compilers add a suffix to a node's or a tensor's name, and some add the operator's name as a prefix."""
    op, _, rest = name.partition("_")
    found = [
        (length, node)
        for text in (name, rest)
        for length in (len(text), *(mark.start() for mark in re.finditer(r"[\W_]", text)))
        if (node := names.get(text[:length])) and (text is name or node.op == op)
    ]
    return max(found, key=lambda pair: pair[0])[1] if found else None


def node_behind(name: str, names: Mapping[str, Node]) -> str:
    """The name of the user's node that a compiler's layer or tensor comes from."""
    return node.origin if (node := find_node(name, names)) else name
