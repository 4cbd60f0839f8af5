"""A rule: another way to write a node, or a pattern of nodes. It knows nothing of chips."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from rkpatch.ir.nodes import Value
from rkpatch.ir.patterns import Pattern

Replacement = Value | Sequence[Value | None] | None

FLOAT16_ERROR = 2**-10


@dataclass(frozen=True, eq=False)
class Rule:
    """What `@rule` makes of a function."""

    name: str
    function: Callable[..., Replacement]
    patterns: tuple[Pattern, ...]
    tolerance: float = 0.0
    dequantizes: bool = False
    needs_float: bool = False
    reference: Callable[..., Any] | None = None
    last_resort: bool = False
    for_speed: bool = False
    plugin: str = ""  # these two are filled in when the rule is registered
    bundled: bool = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the function, so that one rule can build on another."""
        return self.function(*args, **kwargs)

    @property
    def doc(self) -> str:
        return inspect.getdoc(self.function) or ""

    @property
    def formula(self) -> str:
        return " ".join(self.doc.split("\n\n")[0].split())

    @property
    def matches(self) -> list[str]:
        return [f"{pattern.domain}::{pattern.text}" if pattern.domain else pattern.text for pattern in self.patterns]

    @property
    def references(self) -> dict[tuple[str, str], Callable[..., Any]]:
        """The NumPy reference, by the domain and name of the operator that it computes."""
        return {(p.domain, op): self.reference for p in self.patterns for op in p.ops if self.reference and p.domain}

    @property
    def is_harmless(self) -> bool:
        """Whether its error is small enough to accept unasked, for a node that could not run otherwise."""
        return self.tolerance <= FLOAT16_ERROR or (self.dequantizes and self.bundled)


def rule(
    *patterns: str,
    domain: str | Sequence[str] = "",
    tolerance: float = 0.0,
    dequantizes: bool = False,
    needs_float: bool = False,
    reference: Callable[..., Any] | None = None,
    last_resort: bool = False,
    for_speed: bool = False,
) -> Callable[[Callable[..., Replacement]], Rule]:
    """Make a rule of a function `(op, node, **names in the pattern)`.

    The function returns the value, or the values, that take the place of the node's outputs. To decline, it
    returns None, or gives a reason with `require` or `Decline`. Its docstring's first paragraph is its formula.

    `domain` is that of a custom operator, or a list of such. `reference` computes that operator in NumPy, from its
    inputs by position and its attributes by name, so that the rule can be verified. An inexact rule states its
    `tolerance`, as a share of a channel's largest value; `dequantizes` says that its error only comes from
    taking quantization out, which the user must still accept. One that is exact but `needs_float` counts as inexact
    in a model to be quantized. So does a `last_resort` in any model: it adds so much work that it pays only against
    a blocker, and not against a layer on the CPU.

    A rule `for_speed` fixes no problem. It is tried on each node, and kept where it clearly lowers the estimated time.
    It may also read tensors from before its pattern, such as the inputs of a Concat's branches.
    """
    if not patterns or not all(isinstance(text, str) for text in patterns):
        raise TypeError('@rkpatch.rule needs the operator that it replaces, as in @rkpatch.rule("Softsign")')
    domains = [domain] if isinstance(domain, str) else domain
    parsed = tuple(Pattern(text, each) for each in domains for text in patterns)
    return lambda function: Rule(
        function.__name__, function, parsed, tolerance, dequantizes, needs_float, reference, last_resort, for_speed
    )


def rules_in(*modules: ModuleType) -> list[Rule]:
    """The rules that some modules define, in the order of their source."""
    return [
        member
        for module in modules
        for member in vars(module).values()
        if isinstance(member, Rule) and member.function.__module__ == module.__name__
    ]
