"""Static shapes: pin, freeze and cut, then fold and simplify."""

import rkpatch
from rkpatch_shapes.dynamic import dynamic_shape
from rkpatch_shapes.folding import fold_constants, inline_function
from rkpatch_shapes.interface import cut_outputs, freeze_inputs, pin_shapes
from rkpatch_shapes.simplifier import onnxsim


@rkpatch.hookimpl
def rkpatch_passes() -> list[rkpatch.Pass]:
    return [freeze_inputs, cut_outputs, pin_shapes, fold_constants, onnxsim]


@rkpatch.hookimpl(trylast=True)
def rkpatch_rules() -> list[rkpatch.Rule]:
    return [inline_function]


@rkpatch.hookimpl
def rkpatch_checks(target: rkpatch.Target) -> list[rkpatch.Check]:
    return [dynamic_shape] if target.static_shapes else []
