"""Operator substitutions, one module a family."""

import importlib
import pkgutil

import rkpatch
from rkpatch_ops.moves import merge_moves
from rkpatch_ops.outputs import tie_constant_outputs
from rkpatch_ops.overflow import rescale_overflows

# Rules are tried in this order: a mere respelling first, and the schemas' own function bodies as the last resort.
ORDER = {"defaults": -1, "fallback": 1}


@rkpatch.hookimpl
def rkpatch_rules() -> list[rkpatch.Rule]:
    families = sorted((module.name for module in pkgutil.iter_modules(__path__)), key=lambda name: ORDER.get(name, 0))
    return rkpatch.rules_in(*(importlib.import_module(f"{__name__}.{family}") for family in families))


@rkpatch.hookimpl(trylast=True)  # once shapes are known
def rkpatch_passes() -> list[rkpatch.Pass]:
    return [merge_moves, tie_constant_outputs, rescale_overflows]
