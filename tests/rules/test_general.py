from rkpatch.testing import check_declines, check_rule, make_model
from rkpatch_ops import defaults, fallback

BARE, SPELLED = (f"(float[2,4] x) => (float[2,4] y) {{ y = Softmax{a}(x) }}" for a in ("", "<axis=-1>"))


def test_write_defaults():
    assert check_rule(defaults.write_defaults, BARE).graph.node[0].attribute[0].i == -1
    check_declines(defaults.write_defaults, SPELLED)


def test_drop_defaults():
    assert not check_rule(defaults.drop_defaults, SPELLED).graph.node[0].attribute
    check_declines(defaults.drop_defaults, BARE)


def test_cast_like():
    check_rule(fallback.cast_like, "(float[4] x, double[1] k) => (double[4] y) { y = CastLike(x, k) }")


def test_function_body():
    check_rule(fallback.function_body, make_model("(float[2,4] x) => (float[2,4] y) { y = Elu<alpha=0.3>(x) }"))
    check_declines(fallback.function_body, "(float[4] x) => (float[4] y) { y = Tanh(x) }")
