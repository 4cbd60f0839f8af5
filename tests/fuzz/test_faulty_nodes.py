import onnx
from hypothesis import example, given
from hypothesis import strategies as st

import rkpatch
from graphs.grown import grow
from graphs.layers import LAYERS
from rkpatch.testing import make_model

BRANCHING = """(bool c, float[2] x) => (float[2] y) {
    y = If(c) <then_branch = a () => (float[2] r) { r = Relu(x) }, else_branch = b () => (float[2] s) { s = Abs(x) }> }"""
OPERATORS = sorted({schema.name for schema in onnx.defs.get_all_schemas()})
ODD_VALUES = [0, -9, 0.5, "s", [0], [9] * 9]


def set_an_odd_attribute(node, pick):
    for attribute in node.attribute[:1]:
        attribute.CopyFrom(onnx.helper.make_attribute(attribute.name, ODD_VALUES[pick % len(ODD_VALUES)]))


FAULTS = [
    lambda node, _: node.ClearField("input"),
    lambda node, _: node.ClearField("attribute"),
    lambda node, _: node.input.pop(),
    lambda node, _: node.input.append("x"),
    lambda node, _: node.input.insert(0, ""),
    lambda node, _: node.input.reverse(),
    lambda node, _: node.output.insert(0, ""),
    lambda node, pick: setattr(node, "op_type", OPERATORS[pick % len(OPERATORS)]),
    set_an_odd_attribute,
]


def patch_with_fault(model, fault, pick, target):
    """The report, or None if the model is refused. Any other exception fails the test."""
    fault(model.graph.node[pick % len(model.graph.node)], pick)
    try:
        return rkpatch.apply(model, target=target)
    except rkpatch.UsageError:
        return None
    except rkpatch.Unfit as failure:
        return failure.report


@given(st.integers(0, 300), st.sampled_from(FAULTS), st.integers(0, 999), st.sampled_from(["rk3588", "vim3"]))
@example(0, FAULTS[0], 0, "rk3588")
@example(113, FAULTS[6], 571, "rk3588")
def test_a_model_with_a_faulty_node_is_refused_or_keeps_its_values(seed, fault, pick, target):
    if report := patch_with_fault(grow(seed, LAYERS) if seed else make_model(BRANCHING), fault, pick, target):
        assert report.verification.status != "failed", report.verification
        assert report.ok or any(item.blocks for item in report.obstacles), report.verdict


def test_a_fault_that_leaves_the_model_valid_is_patched_and_verified():
    """Most random faults are refused at once. This one must reach the comparison of values."""
    model = make_model("(float[1,2,4,4] x, float[1,2,4,4] z) => (float[1,2,4,4] y) { d = Sub(x, z) y = Softsign(d) }")
    report = patch_with_fault(model, lambda node, _: node.input.reverse(), 0, "rk3588")
    assert (report.ok, report.verification.status, bool(report.rewrites)) == (True, "passed", True)
