"""Static shapes: pin, freeze and cut, then fold and simplify."""

import rkpatch
from rkpatch_shapes.batch_axis import batch_axis
from rkpatch_shapes.constant_folding import fold_constants, inline_function
from rkpatch_shapes.dynamic_shapes import dynamic_shape
from rkpatch_shapes.float32 import compute_in_float32
from rkpatch_shapes.freeze_and_cut import cut_outputs, freeze_inputs, settle_default_inputs
from rkpatch_shapes.input_shapes import pin_shapes
from rkpatch_shapes.io_types import require_optional_inputs, retype_ends
from rkpatch_shapes.io_verification import verify_io_types
from rkpatch_shapes.loops import unroll_loop, unroll_scan
from rkpatch_shapes.onnxsim_pass import onnxsim, start_onnxsim

__all__ = ["batch_axis"]


@rkpatch.hookimpl
def rkpatch_passes() -> list[rkpatch.Pass]:
    interface = [require_optional_inputs, settle_default_inputs, freeze_inputs, cut_outputs, pin_shapes, retype_ends]
    return [start_onnxsim, *interface, fold_constants, compute_in_float32, onnxsim, verify_io_types]


@rkpatch.hookimpl(trylast=True)
def rkpatch_rules() -> list[rkpatch.Rule]:
    return [inline_function, unroll_loop, unroll_scan]


@rkpatch.hookimpl
def rkpatch_checks(target: rkpatch.Target) -> list[rkpatch.Check]:
    return [dynamic_shape] if target.static_shapes else []
