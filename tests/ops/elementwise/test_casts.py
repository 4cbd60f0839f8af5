from rkpatch.testing import check_declines, check_rule
from rkpatch_ops.elementwise import casts


def test_casts():
    check_rule(casts.unsigned_sum_in_int64, "(uint32[9] x) => (uint32[1] y) { y = ReduceSum(x) }")
    check_rule(casts.idle_cast, "(float[4] x) => (float[4] y) { t = Cast<to=1>(x) y = Relu(t) }")
    check_rule(casts.one_cast, "(bool[4] x) => (float[4] y) { t = Cast<to=2>(x) y = Cast<to=1>(t) }")
    check_declines(casts.one_cast, "(float[4] x) => (float[4] y) { t = Cast<to=7>(x) y = Cast<to=1>(t) }")
    check_rule(casts.choose_in_float32, "(uint8[9] x, uint8[9] z) => (uint8[9] y) { y = Max(x, z) }", opset=11)
    check_rule(casts.choose_in_float32, "(bool[9] c, bool[9] x, bool[9] z) => (bool[9] y) { y = Where(c, x, z) }")
    check_declines(casts.choose_in_float32, "(int64[9] x, int64[9] z) => (int64[9] y) { y = Max(x, z) }")
