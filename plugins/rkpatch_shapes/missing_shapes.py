"""Ask for as few `--input-shape` flags as make every input static."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Mapping

from rkpatch import Value, terminal

MOST_FLAGS = 8  # with more, inputs of one shape are named together

PartialShape = tuple[int | None, ...] | None


def ask_for_shapes(missing: Mapping[Value, PartialShape], symbols: Collection[object]) -> str:
    """`missing` has None for each size that is not known. Each of the `symbols` is one size in all inputs."""
    needed = _needed(missing, symbols)
    sentences = [f"The input shapes are dynamic: {terminal.some([_describe(v, missing[v]) for v in needed])}."]
    sentences.append("To serve every length up to N, pass --max-length N.")
    if others := len(missing) - len(needed):
        sentences.append(f"The other dynamic inputs ({others}) share these dimension names, and need no flag.")
    if len(needed) <= MOST_FLAGS:
        flags = " ".join(f"--input-shape {shlex.quote(f'{v.name}:{_template(missing[v])}')}" for v in needed)
        return " ".join([*sentences, f"Put a number in place of each SIZE, and pass: {flags}"])

    sentences.append(f"{len(needed)} inputs need a flag each, with a number in place of each SIZE.")
    groups = terminal.grouped(needed, missing.get)
    for group in groups[:MOST_FLAGS]:
        names = terminal.some([value.name for value in group])
        sentences.append(f"Pass --input-shape NAME:{_template(missing[group[0]])} for {names}.")
    if len(groups) > MOST_FLAGS:
        sentences.append(f"The next run names the other {sum(map(len, groups[MOST_FLAGS:]))}.")
    return " ".join(sentences)


def _needed(missing: Mapping[Value, PartialShape], symbols: Collection[object]) -> list[Value]:
    """The inputs whose shapes decide all the others: each time, the one that gives the most unknown sizes."""
    unknown: dict[Value, set[object]] = {}
    for value, shape in missing.items():
        names = [name for name, size in zip(value.known_shape or (), shape or ()) if size is None]
        unknown[value] = {name if name in symbols else value for name in names} or {value}
    needed = {value for value, sizes in unknown.items() if value in sizes}  # no other input can give these sizes
    left = set[object]().union(*unknown.values()).difference(*(unknown[value] for value in needed))
    while left:
        best = max(unknown, key=lambda value: len(unknown[value] & left))
        needed.add(best)
        left -= unknown[best]
    return [value for value in missing if value in needed]


def _describe(value: Value, shape: PartialShape) -> str:
    if shape is None:
        return f"{value.name} has no shape"
    names = [str(name or "?") for name in value.known_shape or ()]
    axes = [f"axis {axis} ({_short(names[axis])})" for axis, size in enumerate(shape) if size is None]
    return f"{value.name} on {' and '.join(axes)}"


def _short(name: str) -> str:
    """Some exporters write a whole formula as the name of a dimension."""
    return name if len(name) <= 40 else f"{name[:37]}..."


def _template(shape: PartialShape) -> str:
    return "SIZE,..." if shape is None else ",".join(str(size or "SIZE") for size in shape)
