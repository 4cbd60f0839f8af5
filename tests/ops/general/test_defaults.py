import pytest

from rkpatch.testing import check_declines, check_rule, make_model
from rkpatch_ops.general import defaults

BARE, EXPLICIT = (f"(float[2,4] x) => (float[2,4] y) {{ y = Softmax{a}(x) }}" for a in ("", "<axis=-1>"))


def test_write_defaults():
    assert check_rule(defaults.write_defaults, BARE).graph.node[0].attribute[0].i == -1
    check_declines(defaults.write_defaults, EXPLICIT)


def test_drop_defaults():
    assert not check_rule(defaults.drop_defaults, EXPLICIT).graph.node[0].attribute
    check_declines(defaults.drop_defaults, BARE)


def test_distinct_operands():
    repeating = make_model("(float[1,2,4] x) => (float[1,2,4] y) { y = InstanceNormalization(x, s, s) }", s=(2,))
    for model in (repeating, "(float[3,3] x) => (float[3,3] y) { y = MatMul(x, x) }"):
        last = check_rule(defaults.distinct_operands, model).graph.node[-1]
        assert len(set(last.input)) == len(last.input)
    check_declines(defaults.distinct_operands, BARE)


@pytest.mark.parametrize(("op", "w"), [("Conv", (3, 2, 1)), ("ConvTranspose", (2, 3, 1)), ("LayerNormalization", (4,))])
def test_write_bias(op, w):
    result = check_rule(
        defaults.write_bias, make_model(f"(float[1,2,4] x) => (float[1,C,4] y) {{ y = {op}(x, w) }}", w=w)
    )
    assert len(result.graph.node[0].input) == 3
    check_declines(defaults.write_bias, result)


def test_axis_from_zero():
    assert check_rule(defaults.axis_from_zero, EXPLICIT).graph.node[0].attribute[0].i == 1
    check_declines(defaults.axis_from_zero, EXPLICIT.replace("-1", "1"))
