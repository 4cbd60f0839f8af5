"""From a vendor's errors to the node at fault: `explain`, `reduce`, and the report as a page."""

import rkpatch
from rkpatch import Command
from rkpatch_diagnose.explaining import explain, explain_command
from rkpatch_diagnose.page import write_page
from rkpatch_diagnose.reducing import reduce, reduce_command
from rkpatch_diagnose.rounding import estimate_layer_errors


@rkpatch.hookimpl
def rkpatch_commands() -> list[Command]:
    return [
        Command("explain", explain_command, explain),
        Command("reduce", reduce_command, reduce),
        Command("write_page", None, write_page),
    ]


@rkpatch.hookimpl(trylast=True)
def rkpatch_passes() -> list[rkpatch.Pass]:
    return [estimate_layer_errors]
