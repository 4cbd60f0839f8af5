from rkpatch.testing import check_declines, check_rule, make_model
from rkpatch_ops.general import function_bodies


def test_cast_like():
    check_rule(function_bodies.cast_like, "(float[4] x, double[1] k) => (double[4] y) { y = CastLike(x, k) }")


def test_function_body():
    check_rule(function_bodies.function_body, make_model("(float[2,4] x) => (float[2,4] y) { y = Elu<alpha=0.3>(x) }"))
    check_declines(function_bodies.function_body, "(float[4] x) => (float[4] y) { y = Tanh(x) }")
