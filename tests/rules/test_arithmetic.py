from rkpatch.testing import check_declines, check_rule
from rkpatch_ops import arithmetic


def test_min():
    check_rule(arithmetic.min_as_max, "(float[2,3] a, float[3] b, float c) => (float[2,3] y) { y = Min(a, b, c) }")
    check_declines(arithmetic.min_as_max, "(uint32[3] a, uint32[3] b) => (uint32[3] y) { y = Min(a, b) }", "unsigned")
