"""A limit as a profile states it: some operators, a condition and a status."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from rkpatch import Node, UsageError, schemas, suggest
from rkpatch_profiles.conditions import Condition, Scope


@dataclass(frozen=True)
class Limit:
    """A form of some operators that has another status than those operators have in general."""

    ops: tuple[str, ...]
    when: Condition
    status: str
    form: str  # finishes "Conv ...": "with a stride above 7"
    source: str = ""
    releases: Sequence[str] = ()  # of the toolkit, if it holds only for some
    profile: str = field(default="", compare=False)  # the file that states it

    def holds(self, node: Node, cache: dict[Any, Any]) -> bool:
        scope = cache.get(Scope) or cache.setdefault(Scope, Scope(node))
        try:
            if self.typos:
                raise NameError(self.typos[0])
            return self.when.holds(scope)
        except Exception as error:
            raise UsageError(
                f"In the target profile {self.profile}, {self.explain(error)} at the node {scope.node}. "
                "Fix the condition; see docs/targets.md."
            ) from error

    @functools.cached_property
    def typos(self) -> list[str]:
        """Names in the condition that no version of these operators has."""
        if not self.when.arguments or not all(map(schemas.history, self.ops)):
            return []
        versions = [schema for op in self.ops for schema in schemas.history(op)]
        known = [name for schema in versions for name in schemas.attributes(schema)]
        return [
            f"{self.ops[0]} has no attribute or input {name}{suggest(name, known) if known else ''}"
            for name in sorted(self.when.arguments)
            if not any(schemas.local_name(schema, name) for schema in versions)
        ]

    def explain(self, error: Exception) -> str:
        limit = f'the limit "{", ".join(self.ops)} {self.form}"'
        return (
            f"{limit} has the condition `{self.when.text}`, which cannot be evaluated ({type(error).__name__}: {error})"
        )
