from rkpatch.testing import check_declines, check_rule, make_model
from rkpatch_ops.general import function_bodies
from rkpatch_shapes.constant_folding import inline_function
from support import ops_of


def test_cast_like():
    check_rule(function_bodies.cast_like, "(float[4] x, double[1] k) => (double[4] y) { y = CastLike(x, k) }")


def test_function_body():
    check_rule(function_bodies.function_body, make_model("(float[2,4] x) => (float[2,4] y) { y = Elu<alpha=0.3>(x) }"))
    check_declines(function_bodies.function_body, "(float[4] x) => (float[4] y) { y = Tanh(x) }")


def test_a_local_function_is_inlined():
    model = """<ir_version: 10, opset_import: ["": 19, "local": 1]>
        main (float[2,4] x) => (float[2,4] y) { y = local.Leaky<slope=0.3>(x) }
        <domain: "local", opset_import: ["": 19]>
        Leaky<slope>(a) => (b) { n = Neg(a) b = LeakyRelu<alpha: float = @slope>(n) }"""
    assert ops_of(check_rule(inline_function, model)) == ["Neg", "LeakyRelu"]
