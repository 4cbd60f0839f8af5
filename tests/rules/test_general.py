import importlib
import pkgutil

import numpy as np
import pytest

import rkpatch
import rkpatch_ops
from rkpatch.testing import check_declines, check_rule, make_model
from rkpatch_ops import defaults, fallback, padding, pointwise, slicing, trigonometry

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


@pytest.mark.parametrize("op", ["Add", "PRelu"])
def test_constant_at_full_rank(op):
    result = check_rule(
        pointwise.constant_at_full_rank,
        make_model(f"(float[1,4,4] x) => (float[1,4,4] y) {{ y = {op}(x, k) }}", k=(4,)),
    )
    assert result.graph.initializer[0].dims == [1, 1, 4]
    check_declines(pointwise.constant_at_full_rank, result)


def test_pad_into_pool():
    def pooled(pads, value=0.0, attributes=""):
        text = f"(float[1,2,5,6] x) => (float[N,C,H,W] y) {{ t = Pad(x, p, v) y = AveragePool<kernel_shape=[3,3]{attributes}>(t) }}"
        return make_model(text, p=pads, v=value)

    assert len(check_rule(padding.pad_into_pool, pooled([0, 0, 1, 2, 0, 0, 0, 1])).graph.node) == 1
    check_declines(padding.pad_into_pool, pooled([0, 0, 1, 1] * 2, 1.0), "zeros")
    check_declines(padding.pad_into_pool, pooled([0, 1, 1, 1] * 2), "channels")
    check_declines(padding.pad_into_pool, pooled([0, 0, 3, 1] * 2), "as long as")
    check_declines(padding.pad_into_pool, pooled([0, 0, 1, 1] * 2, attributes=", pads=[1,1,1,1]"), "of its own")


def test_range_as_gather():
    text = "(float[2,{},4] x) => (float[2,N,1] y) {{ y = Slice(x, a, b, c) }}"
    bounds = {"a": [1, -1], "b": [10**6, 4], "c": [1, 2]}
    assert {
        node.op_type for node in check_rule(slicing.range_as_gather, make_model(text.format(5), **bounds)).graph.node
    } == {"Gather"}
    check_declines(slicing.range_as_gather, make_model(text.format(10**5), **bounds), "positions")


def test_tanh_as_sigmoid():
    check_rule(
        trigonometry.tanh_as_sigmoid,
        "(float[2,64] x) => (float[2,64] y) { y = Tanh(x) }",
        expected=lambda x: np.tanh(x),
    )


def test_every_family_is_listed():
    modules = [importlib.import_module(f"rkpatch_ops.{m.name}") for m in pkgutil.iter_modules(rkpatch_ops.__path__)]
    assert set(rkpatch_ops.FAMILIES) == set(filter(rkpatch.rules_in, modules))
