import numpy as np

from rkpatch.testing import check_declines, check_rule, make_model
from rkpatch_ops import logic

GUARDED = """(float[2,2] x) => (float[2,2] y) {
    m = MatMul(x, x) s = Add(m, mask) p = Softmax(s) n = IsNaN(p) y = Where(n, zero, p) }"""


def test_nan_guard():
    rule = logic.softmax_without_nan_guard
    check_rule(rule, make_model(GUARDED, mask=[[0, -np.inf], [0, 0]], zero=0.0))
    check_declines(rule, make_model(GUARDED, mask=[[-np.inf, -np.inf], [0, 0]], zero=0.0), "whole row")


def test_is_nan():
    check_rule(logic.is_nan, "(float[3] x) => (bool[3] y) { y = IsNaN(x) }", inputs={"x": [1, np.nan, np.inf]})
