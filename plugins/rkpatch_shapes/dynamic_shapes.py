"""Find where shapes stop being static, and say what would fix them."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from rkpatch import Finding, Node, Severity, Value

SETTING_SIZE = 8  # elements up to which an input is more likely a setting than data


def dynamic_shape(node: Node) -> Iterator[Finding]:
    """A node whose inputs have static shapes, and whose output has not, or that branches on a value."""
    if node.schema is None or not all(value.is_static for value in node.reads):
        return
    tensors = [value for value in node.writes if value.known_dtype is not None]
    if node.op == "If":
        yield Finding(Severity.BLOCKER, "If chooses its branch at run time", _advice(list(node.inputs)))
    elif not all(value.is_static for value in tensors):
        deciding = [value for value in node.inputs[1:] if value and not value.is_constant] or node.reads
        yield Finding(Severity.BLOCKER, f"the shape of {node.op}'s output depends on the data", _advice(deciding))


def _advice(deciding: list[Value]) -> str:
    """Name the inputs to freeze, if only settings lie behind these values. A large tensor on the way is data."""
    settings, seen = [], set(deciding)
    for value in deciding:
        if not value.is_constant and (not value.is_static or value.size > SETTING_SIZE):
            return ""
        if value.producer:
            deciding += [other for other in dict.fromkeys(value.producer.reads) if other not in seen]
            seen.update(value.producer.reads)
        elif not value.is_constant:
            settings.append(f"--input-value {shlex.quote(f'{value.name}:VALUE')}")
    return f"make the inputs that decide it constant: {' '.join(settings)}" if settings else ""
