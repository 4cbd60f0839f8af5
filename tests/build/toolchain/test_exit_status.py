import rkpatch
from rkpatch_build import all_diagnoses, unknown_errors
from rkpatch_rknn.log_parser import ERROR_LINE

LOG = """D RKNN: [10:00:00.001] >>>>>> start: OpEmit
E RKNN: [10:00:00.002] Unkown op target: 0
E RKNN: [10:00:00.003] emitCHW_C1HWC2_regtasks: align_surf overflow!
E RKNN: [10:00:00.004] emitCHW_C1HWC2_regtasks: align_surf overflow!
"""


def test_each_unknown_error_line_is_shown_once():
    (warning,) = unknown_errors(LOG, ERROR_LINE, all_diagnoses(rkpatch.Registry()))
    assert warning.endswith("align_surf overflow!")
