"""Convert a model to another opset, node by node. Operators that an opset lacks altogether are the `ops` plugin's."""

from pathlib import Path

import rkpatch
from rkpatch_opset import changed_operators
from rkpatch_opset.before_opset7 import read_legacy_forms
from rkpatch_opset.conversion import respell
from rkpatch_opset.subgraphs import respell_subgraphs
from rkpatch_profiles import read_profile


# First, so that a node that the output opset has in another form is never decomposed.
@rkpatch.hookimpl(tryfirst=True)
def rkpatch_rules() -> list[rkpatch.Rule]:
    return [respell, *rkpatch.rules_in(changed_operators)]


# Last, since they need the shapes that other passes pin and infer.
@rkpatch.hookimpl(trylast=True)
def rkpatch_passes() -> list[rkpatch.Pass]:
    return [read_legacy_forms, respell_subgraphs]


@rkpatch.hookimpl
def rkpatch_targets() -> list[rkpatch.Target]:
    return [read_profile(Path(__file__).with_name("onnx.toml"))]
