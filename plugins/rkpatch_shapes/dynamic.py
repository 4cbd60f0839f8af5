"""Find where shapes stop being static, and say what would fix them."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from rkpatch import Finding, Node, Severity, Value, upstream

SETTING_SIZE = 8  # elements up to which an input is more likely a setting than data


def dynamic_shape(node: Node) -> Iterator[Finding]:
    """A node whose inputs have static shapes, and whose output has not, or that branches on a value."""
    if node.schema is None or not all(value.is_static for value in node.reads):
        return
    tensors = [value for value in node.writes if value.known_dtype is not None]
    if node.op == "If":
        yield Finding(Severity.BLOCKER, "If chooses its branch at run time", _advice(node.inputs))
    elif not all(value.is_static for value in tensors):
        deciding = [value for value in node.inputs[1:] if value and not value.is_constant] or node.reads
        yield Finding(Severity.BLOCKER, f"the shape of {node.op}'s output depends on the data", _advice(deciding))


def _advice(deciding: list[Value]) -> str:
    reached = [*deciding, *(value for node in upstream(deciding) for value in node.reads)]
    inputs = list(dict.fromkeys(value for value in reached if not value.producer and not value.is_constant))
    if not inputs or any(value.size > SETTING_SIZE for value in inputs):
        return ""
    return "freeze what decides it: " + " ".join(f"--input-value {shlex.quote(f'{v.name}:VALUE')}" for v in inputs)
