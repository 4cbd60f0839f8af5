import pytest

import rkpatch
from rkpatch.target.conditions import Condition, Scope
from rkpatch.testing import make_model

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
        Condition(text)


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
