import contextlib

import onnx
from hypothesis import example, given
from hypothesis import strategies as st

import rkpatch
from graphs.grown import grow
from rkpatch.testing import make_model

BRANCHING = """(bool c, float[2] x) => (float[2] y) {
    y = If(c) <then_branch = a () => (float[2] r) { r = Relu(x) }, else_branch = b () => (float[2] s) { s = Abs(x) }> }"""
OPERATORS = sorted({schema.name for schema in onnx.defs.get_all_schemas()})
ODD_VALUES = [0, -9, 0.5, "s", [0], [9] * 9]


def spoil_an_attribute(node, pick):
    for attribute in node.attribute[:1]:
        attribute.CopyFrom(onnx.helper.make_attribute(attribute.name, ODD_VALUES[pick % len(ODD_VALUES)]))


HARMS = [
    lambda node, _: node.ClearField("input"),
    lambda node, _: node.ClearField("attribute"),
    lambda node, _: node.input.pop(),
    lambda node, _: node.input.append("x"),
    lambda node, _: node.input.insert(0, ""),
    lambda node, _: node.input.reverse(),
    lambda node, _: node.output.insert(0, ""),
    lambda node, pick: setattr(node, "op_type", OPERATORS[pick % len(OPERATORS)]),
    spoil_an_attribute,
]


@given(st.integers(0, 300), st.sampled_from(HARMS), st.integers(0, 999), st.sampled_from(["rk3588", "vim3"]))
@example(0, HARMS[0], 0, "rk3588")
def test_a_model_with_a_faulty_node_raises_only_what_is_documented(seed, harm, pick, target):
    model = grow(seed) if seed else make_model(BRANCHING)
    harm(model.graph.node[pick % len(model.graph.node)], pick)
    with contextlib.suppress(rkpatch.UsageError, rkpatch.Unfit):
        assert rkpatch.apply(model, target=target).verification.status != "failed"
