"""Operator substitutions, one module a family."""

import importlib

import rkpatch

# In the order in which their rules are tried. The schemas' own function bodies are the last resort.
FAMILIES = (
    "defaults",
    "activations",
    "arithmetic",
    "logic",
    "normalization",
    "einsum",
    "attention",
    "signal",
    "fallback",
)


@rkpatch.hookimpl
def rkpatch_rules() -> list[rkpatch.Rule]:
    return rkpatch.rules_in(*(importlib.import_module(f"{__name__}.{family}") for family in FAMILIES))
