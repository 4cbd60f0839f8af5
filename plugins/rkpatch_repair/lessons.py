"""What a failure teaches, as lines of a target profile."""

from __future__ import annotations

import dataclasses
import json
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rkpatch import Node, Target
from rkpatch_build import joined_settings, settings_for
from rkpatch_profiles import read_profile

EXACT_LISTS = ("perm", "axes")  # in the other lists, a rewrite that only adds an axis would not change the largest
IMPLIED = ("kernel_shape", "auto_pad", "axis")  # by the shapes


@dataclass(frozen=True)
class Lesson:
    """A limit that a build has found: one of a profile's `[[limits]]`."""

    ops: tuple[str, ...]
    when: str
    status: str
    form: str
    source: str


@dataclass(frozen=True)
class Lessons:
    limits: tuple[Lesson, ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)  # for the vendor's `config`

    def __bool__(self) -> bool:
        return bool(self.limits or self.settings)

    def __add__(self, other: Lessons) -> Lessons:
        limits = tuple(dict.fromkeys((*self.limits, *other.limits)))
        return Lessons(limits, joined_settings(self.settings, other.settings))

    def profile(self, base: Target, extends: str) -> str:
        """The text of a profile that `extends` the base."""
        lines = ["format = 1", f"extends = {_toml(extends)}"]
        if self.settings:
            settings = settings_for(base, self.settings)
            lines += ["[settings.vendor_config]", *(f"{key} = {_toml(value)}" for key, value in settings.items())]
        for limit in self.limits:
            lines += ["[[limits]]", *(f"{key} = {_toml(value)}" for key, value in vars(limit).items())]
        return "\n".join(lines) + "\n"

    def taught(self, base: Target) -> Target:
        """It reads the very lines that the user is given, so that those do the same."""
        with tempfile.TemporaryDirectory(prefix="rkpatch-") as scratch:
            (path := Path(scratch, "learnt.toml")).write_text(self.profile(base, "base"), encoding="utf-8")
            return dataclasses.replace(read_profile(path, lambda _: base), name=base.name)


def _toml(value: Any) -> str:
    """JSON's strings, numbers and lists are TOML's too, but for one control character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def formula(node: Node, piece: Collection[Node]) -> str:
    """The pattern of the piece's nodes that lead to `node`."""
    operands = [formula(x.producer, piece) if x.producer in piece and x.producer else "_" for x in node.inputs]
    while operands[-1:] == ["_"]:
        operands.pop()
    return f"{node.op}({', '.join([*operands, '...'])})"


def context(anchor: Node, piece: Sequence[Node]) -> str:
    """The longest formula in the piece that has `anchor` in it, or nothing for a node that stands alone."""
    after = [anchor]
    for node in piece:
        after += [node] if any(x.producer in after for x in node.reads) else []
    longest = max((formula(node, piece) for node in after), key=len)
    return longest if longest.count("(") > 1 else ""


def condition(node: Node, inside: str) -> str:
    """One that holds for this form of the node, also after a Reshape that a compiler would see through."""
    x, y = node.inputs[0], node.writes[0]
    sizes = [f"x.size == {x.size}", *([f"y.size == {y.size}"] if y is node.outputs[0] else [])]
    sizes += [f"x.shape[-1] == {x.shape[-1]}"] if x.rank else []
    return " and ".join([*attributes(node), *([f"inside({inside!r})"] if inside else []), *sizes])


def attributes(node: Node) -> Iterator[str]:
    """A term for each attribute that is not at its default."""
    for name, value in node.attrs.items():
        if name in IMPLIED or value == node.defaults.get(name):
            continue
        if isinstance(value, (int, str)) or name in EXACT_LISTS:
            yield f"{name} == {value!r}"
        elif isinstance(value, list) and value and isinstance(value[0], int) and max(value) > (name != "pads"):
            yield f"max({name}) == {max(value)}"
