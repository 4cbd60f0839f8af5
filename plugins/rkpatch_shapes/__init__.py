"""Static shapes: pin, freeze and cut, then fold and simplify."""

import rkpatch
from rkpatch_shapes.dynamic import dynamic_shape
from rkpatch_shapes.folding import fold_constants, inline_function
from rkpatch_shapes.interface import cut_outputs, freeze_inputs, pin_shapes
from rkpatch_shapes.loops import unroll_loop, unroll_scan
from rkpatch_shapes.retyping import require_optional_inputs, retype_ends
from rkpatch_shapes.simplifier import onnxsim, start_onnxsim
from rkpatch_shapes.widening import compute_in_float32


@rkpatch.hookimpl
def rkpatch_passes() -> list[rkpatch.Pass]:
    interface = [start_onnxsim, require_optional_inputs, freeze_inputs, cut_outputs, pin_shapes, retype_ends]
    return [*interface, fold_constants, compute_in_float32, onnxsim]


@rkpatch.hookimpl(trylast=True)
def rkpatch_rules() -> list[rkpatch.Rule]:
    return [inline_function, unroll_loop, unroll_scan]


@rkpatch.hookimpl
def rkpatch_checks(target: rkpatch.Target) -> list[rkpatch.Check]:
    return [dynamic_shape] if target.static_shapes else []
