import pytest

import rkpatch
from rkpatch.testing import make_model
from rkpatch_profiles.conditions import Condition, Scope
from support import ROOT

CONV = make_model("(float[1,1,9,9] x) => (float[1,1,3,3] y) { y = Conv<strides=[3,3]>(x, w) }", w=(1, 1, 1, 1))


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("max(strides) > 2 and x.rank == 4 and inputs[1].constant", True),
        ("group == 1 and 'group' not in written", True),
        ("any(size > 9 for size in x.shape)", False),
        ("max(dilations) > 1", False),
        ("inputs[2].size > 0", False),
    ],
)
def test_conditions(text, holds):
    assert Condition(text).holds(Scope(rkpatch.load(CONV).nodes[0])) == holds


@pytest.mark.parametrize("text", ["open('f')", "x.value", "x.__class__", "(lambda: 1)()", "9**9**9", "__builtins__"])
def test_a_condition_cannot_run_code(text):
    with pytest.raises(ValueError, match="not allowed"):
        Condition(text).holds(Scope(rkpatch.load(CONV).nodes[0]))


def test_a_profile_extends_a_target(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text('extends = "rk3588"\n[operators]\nno_kernel = ["Gelu"]\nnpu = ["Softsign"]\n')
    model = make_model("(float[1,8] x) => (float[1,8] y) { y = Softsign(x) }")
    assert rkpatch.check(model, target=str(path)).ok
    assert not rkpatch.check(model, target="rk3588").ok


@pytest.mark.parametrize(
    ("text", "words"),
    [("max_opsett = 3", "did you mean max_opset"), ("format = 99", "newer format"), ('max_opset = "x"', "type int")],
)
def test_a_bad_profile_is_explained(text, words, tmp_path):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(rkpatch.UsageError, match=words):
        rkpatch.read_profile(tmp_path / "mine.toml")


def limit(tmp_path, when, op="Conv"):
    text = f'extends = "rk3588"\n[[limits]]\nops = ["{op}"]\nwhen = "{when}"\nstatus = "wrong"\nform = "of my kind"\n'
    (tmp_path / "mine.toml").write_text(text)
    return tmp_path / "mine.toml"


@pytest.mark.parametrize(
    "when",
    [
        "x.shape > 4",
        "strides > 2",
        "max(group) > 1",
        "inputs.rank > 4",
        "x.rank == 9 and x.dtype > 3",
        "B and len(x.rank) > 1",
        "x.rank if opset else x.shape + 1",
        "any(size.rank for size in x.shape if size > 99)",
    ],
)
def test_a_type_error_is_found_when_the_profile_is_read(when, tmp_path):
    with pytest.raises(rkpatch.UsageError, match=r'mine\.toml: the limit "Conv of my kind" .* cannot be evaluated'):
        rkpatch.Registry().target(str(limit(tmp_path, when)))


def test_a_syntax_error_names_the_limit(tmp_path):
    with pytest.raises(rkpatch.UsageError, match=r"mine\.toml: the limit for Conv has the invalid condition `x >`"):
        rkpatch.read_profile(limit(tmp_path, "x >"))


@pytest.mark.parametrize("command", [["check"], ["apply", "-o", "out.onnx"]], ids=["check", "apply"])
@pytest.mark.parametrize(
    ("body", "op", "when"),
    [
        ("y = Add(x, w)", "Add", "B > 1"),
        ("y = Add(x, w)", "Add", "x.size % (x.rank - 2)"),
        ("y = Softsign(x)", "Div", "1 / (x.rank - 2)"),  # only a rule's replacement has this operator
    ],
)
def test_an_error_at_a_node_reaches_the_user(command, body, op, when, cli, save, tmp_path):
    model = save(f"(float[1,8] x) => (float[1,8] y) {{ {body} }}", w=(8,))
    outcome = cli(*command, model, "--target", limit(tmp_path, when, op))
    said = " ".join(outcome.err.split())
    assert outcome.status == 2
    assert "mine.toml" in said.replace(" ", "")
    assert f'the limit "{op} of my kind" has the condition `{when}`, which cannot be evaluated' in said


@pytest.mark.parametrize(
    ("shape", "when"),
    [
        ("[N,8]", "x.shape[0] > 1"),
        ("[1,8]", "x.shape[4] > 1"),
        ("[1,8]", "max(x.shape[2:]) > 1"),
        ("[1,8]", "x.least < 0"),
        ("[1,8]", "inputs[1].rank > 0"),
        ("[1,8]", "max(axes) > 0"),
        ("[1,8]", "'Conv' in x.producer"),
        ("", "keepdims % x.rank"),
    ],
)
def test_what_is_absent_or_unknown_is_no_error(shape, when):
    model = make_model(f"(float{shape} x) => (float y) {{ y = ReduceSum<keepdims=0>(x) }}")
    assert not Condition(when).holds(Scope(rkpatch.load(model).nodes[0]))


def test_profiles_include_what_they_share(tmp_path):
    (tmp_path / "shared.toml").write_text('[operators]\nnpu = ["Relu"]\n[[limits]]\nops = ["Relu"]\nstatus = "cpu"')
    (tmp_path / "mine.toml").write_text('include = "shared.toml"\n[[limits]]\nops = ["Add"]\nstatus = "crash"')
    target = rkpatch.read_profile(tmp_path / "mine.toml")
    assert target.operators == {"Relu": "npu"}
    assert [(item.ops, item.status) for item in target.limits] == [(("Add",), "crash"), (("Relu",), "cpu")]


def test_a_misspelt_attribute_is_an_error_at_a_node_that_it_is_for(tmp_path):
    profile = tmp_path / "mine.toml"
    profile.write_text('extends = "onnx"\n[[limits]]\nops = ["Softmax"]\nwhen = "axsi == 1"\nstatus = "refused"')
    with pytest.raises(rkpatch.UsageError, match=r"mine\.toml.*did you mean axis"):
        rkpatch.check(make_model("(float[1,4] x) => (float[1,4] y) { y = Softmax(x) }"), target=str(profile))


@pytest.mark.parametrize(("exponent", "is_refused"), [(-2.0, True), ([-2.0], True), ([2.0], False)])
def test_the_older_toolkit_refuses_a_negative_exponent_of_any_rank(exponent, is_refused):
    graph = rkpatch.to_graph(make_model("(float[1,4] x) => (float[1,4] y) { y = Pow(x, e) }", 11, e=exponent))
    findings = rkpatch.Registry().target("rk3399pro").findings(graph.nodes[0])
    assert any("negative exponent" in finding.reason for finding in findings) == is_refused


def test_the_bundled_profiles_pass_the_check_that_their_plugins_leave_out():
    paths = [path for path in ROOT.glob("plugins/*/profiles/**/*.toml") if path.parent.name != "shared"]
    read = {(target.name, target.toolkit_version) for target in map(rkpatch.read_profile, paths)}
    assert read == {(target.name, target.toolkit_version) for target in rkpatch.Registry().targets if target.toolchain}
