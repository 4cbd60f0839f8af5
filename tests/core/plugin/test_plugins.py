import re
import subprocess
import sys

import pytest

import rkpatch
from rkpatch.testing import make_model
from rkpatch_manage.packages import lasting_form
from support import EXAMPLES, ROOT, assert_same_values, ops_of, write_installed

TINY = EXAMPLES / "tiny.onnxtxt"
SOFTSIGN = (EXAMPLES / "softsign.py").read_text()


def hook(name, body):
    return f"import rkpatch\n@rkpatch.hookimpl\ndef rkpatch_{name}:\n    {body}\n"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import nothing_like_it", "ModuleNotFoundError"),
        ("print('hello'); raise SystemExit(3)", "SystemExit"),
        (hook("rule()", "..."), "did you mean rkpatch_rules"),
        (hook("rules(chip)", "..."), "chip"),
        (hook("rules()", "1 / 0"), "ZeroDivisionError"),
        (SOFTSIGN.replace("softsign_as_division", "other") + "RKPATCH_API = 2", "wants plugin API 2"),
        (SOFTSIGN, "repeats the name softsign_as_division"),
        (SOFTSIGN.replace("softsign_as_division", "gelu"), "called ops:gelu"),
        (hook("targets()", "return [rkpatch.Target('vim3', toolkit_version='6.57.1')]"), "repeats the name vim3"),
        (hook("checks(target)", "return [lambda node: 1 / 0]"), "fails in a check"),
        (hook("commands()", "return [rkpatch.Command('apply', print)]"), "repeats the name apply"),
        (
            hook("commands()", "def odd(x: int | str | list): ...\n    return [rkpatch.Command('odd', odd)]"),
            "cannot add odd",
        ),
    ],
)
def test_a_broken_plugin_is_named_and_the_rest_work(source, words, installed, cli):
    installed("good", SOFTSIGN)
    installed("worse", source)
    outcome = cli("apply", TINY, "--target", "rk3588", "-o", "out.onnx", "--json")
    said = outcome.err + " ".join(outcome.json["warnings"])
    assert (outcome.status, "plugin worse" in said, words in said, "plugin good" in said) == (0, True, True, False)
    assert "softsign_as_division" in [rewrite["rules"][0] for rewrite in outcome.json["rewrites"]]


def test_the_order_is_by_name_and_a_second_plugin_of_one_name_is_left_out(installed):
    for name, package in (("b", "one"), ("a", "two"), ("a", "zed")):
        installed(name, SOFTSIGN.replace("softsign_as_division", package), f"ordered_{package}")
    registry = rkpatch.Registry()
    assert [rule.name for rule in registry.rules if not rule.bundled] == ["two", "one"]
    assert registry.problems == ["The plugin a (ordered_zed) has the name of another plugin"]


def test_nothing_is_loaded_from_the_working_directory(tmp_path):
    write_installed(tmp_path, "here", "open('loaded', 'w')")
    (tmp_path / "rkpatch.toml").write_text("nonsense")
    subprocess.run([sys.executable, "-m", "rkpatch", "check", TINY, "-t", "onnx"], cwd=tmp_path, check=True)
    assert not (tmp_path / "loaded").exists()


def test_pipx_is_told_of_the_plugins(installed, tmp_path):
    installed("mine", SOFTSIGN, "my_plugin")
    assert lasting_form(tmp_path) == ""
    (tmp_path / "pipx_metadata.json").write_text('{"injected_packages": {}}')
    assert lasting_form(tmp_path) == f"pipx inject --force {tmp_path.name} my_plugin"


FUNCTIONS = """
<domain: "com.example", opset_import: ["": 13]>
Scale <gain> (x) => (y) { k = Constant<value_float: float = @gain>() y = Mul(x, k) }
<domain: "", opset_import: ["": 13]>
Softsign (x) => (y) { a = Abs(x) one = Constant<value_float = 1.0>() d = Add(a, one) y = Div(x, d) }
"""


def test_functions_in_a_file_are_rules(tmp_path):
    (tmp_path / "mine.onnxtxt").write_text(FUNCTIONS)
    text = "(float[1,8,2,2] x) => (float[1,32] y) {{ s = {} n = Shape<end=1>(s) t = Concat<axis=0>(n, m) r = Reshape(s, t) y = Softsign(r) }}"
    report = rkpatch.apply(
        make_model(text.format("com.example.Scale<gain=3.0>(x)"), m=[-1]),
        target="rk3588",
        plugin=tmp_path / "mine.onnxtxt",
    )
    assert [(rewrite.rules[0], bool(rewrite.unverified)) for rewrite in report.rewrites] == [
        ("Scale", True),
        ("Softsign", False),
    ]
    assert "Shape" not in ops_of(report.to_onnx())
    assert_same_values(make_model(text.format("Mul(x, k)"), m=[-1], k=3.0), report.to_onnx())

    other = make_model(text.format("com.example.Scale<gain=3.0, bias=1.0>(x)"), m=[-1])
    assert (
        "no attribute bias"
        in rkpatch.check(other, target="rk3588", plugin=tmp_path / "mine.onnxtxt").unused_rules["Scale"]
    )


def test_one_rule_is_shown_with_its_formula_conditions_and_origin(cli):
    shown = cli("rules", "pad_into_pool").out
    for words in (
        "Zeros around the image",
        "It declines if it does not pad with zeros",
        "the plugin ops",
        "padding.py:",
    ):
        assert words in shown
    assert (
        cli("rules", "softsign_as_division", "--plugin", EXAMPLES / "softsign.py", "--json").json["formula"]
        == "x / (1 + |x|)"
    )
    assert "softsign" in [row["name"] for row in cli("rules", "Softsign", "--json").json]
    assert "did you mean softsign" in cli("rules", "softsgn").err


def test_verbose_says_why_each_rule_fired_or_declined(cli, plugin):
    picky = plugin('@rkpatch.rule("Softsign")\ndef picky(op, node):\n    rkpatch.require(False, "it is Tuesday")')
    trace = cli("check", TINY, "--target", "rk3588", "--plugin", picky, "-v").err
    assert re.search(
        r"Softsign has no kernel\n  picky declines: it is Tuesday\n  softsign gives Abs, Add, Div\n.*fired softsign",
        trace,
        re.DOTALL,
    )


def test_the_examples_of_the_plugins_page(tmp_path, installed, cli):
    source = "\n".join(
        re.findall(r"```python\n(.*?)```", (ROOT / "docs/plugins.md").read_text(encoding="utf-8"), re.DOTALL)
    )
    installed(
        "page", source + "\ncheck_rule(squash, '(float[4] x) => (float[4] y) { y = com.example.Squash<gain=2.0>(x) }')"
    )
    assert cli("count", TINY).out == "5\n"
    assert cli("apply", TINY, "--target", "mychip", "-o", "out.onnx", "--json").json["warnings"] == []
    assert "Softsign" not in ops_of(tmp_path / "out.onnx")
    assert "Count\n  1 nodes\n" in cli("check", TINY, "--target", "onnx", "--count-op", "Softsign").out
    assert not any(rule.tolerance for rule in rkpatch.Registry().rules)


def test_a_plugins_profile_extends_a_bundled_target(installed, tmp_path):
    (tmp_path / "myboard.toml").write_text('extends = "rk3588"\n[operators]\nwrong = ["Tanh"]')
    installed("board", hook("targets()", "return [__import__('pathlib').Path(__file__).with_name('myboard.toml')]"))
    target = rkpatch.Registry().target("MyBoard")
    assert (target.toolchain, target.operators["Tanh"], target.operators["Relu"]) == ("rknn2", "wrong", "npu")


HALVES = "(float[1,4] x) => (float[1,2] y) { a, b = acme.Halves<gains=[1.0, 2.0]>(x) y = Add(a, b) }"


def halves_rule(reference, domain="acme", attribute="gains"):
    body = f"return [half * node.arg('{attribute}') for half in op.Split(node.inputs[0], [2, 2], axis=1)]"
    return f"@rkpatch.rule('Halves', domain='{domain}', reference={reference})\ndef halves(op, node):\n    {body}"


GOOD = "lambda x, gains: [half * gains for half in np.split(x, 2, 1)]"


@pytest.mark.parametrize(
    ("source", "status", "words"),
    [
        (halves_rule(GOOD), 0, "passed"),
        (halves_rule(GOOD.replace("gains", "gain")), 2, "by name gains"),
        (halves_rule("lambda x, gains: x"), 2, "gives 1 results, not 2"),
        (halves_rule(GOOD, attribute="gain"), 1, "the node's attributes are gains"),
        (halves_rule(GOOD, domain="acne"), 1, 'give the rule domain="acme"'),
    ],
)
def test_a_newcomers_mistakes_are_named(source, status, words, cli, save, plugin):
    outcome = cli("apply", save(HALVES), "-t", "rk3588", "-o", "out.onnx", "--plugin", plugin(source))
    assert (outcome.status, words in outcome.out + outcome.err) == (status, True)


@pytest.mark.parametrize(
    ("function", "status", "words"),
    [
        ('<mode: string = "up"> (x) => (y) { y = Relu(x) }', 0, "fits"),
        ('<mode: string = "down"> (x) => (y) { y = Relu(x) }', 1, "does not read mode"),
        ("<mode> (x) => (y) { y = Mul(x x) }", 2, "line: 1"),
        ("<mode> (x) => (y) { y = Relu(zz) }", 2, "zz"),
        ("<mode> (x) => (y) { y = Elu<alpha: float = @slope>(x) }", 2, "slope"),
    ],
)
def test_mistakes_in_a_function_are_named(function, status, words, cli, save, tmp_path):
    (tmp_path / "f.onnxtxt").write_text(f'<domain: "acme", opset_import: ["": 19]> Gate {function}')
    model = save('(float[1,4] x) => (float[1,4] y) { y = acme.Gate<mode="up">(x) }')
    outcome = cli("apply", model, "-t", "rk3588", "-o", "out.onnx", "--plugin", "f.onnxtxt")
    assert (outcome.status, words in outcome.out + outcome.err, "site-packages" in outcome.err) == (status, True, False)


def test_typos_in_a_profile_are_named(cli, tmp_path):
    (tmp_path / "t.toml").write_text(
        'extends = "onnx"\n[operators]\nwrong = ["Negg"]\n[[limits]]\nops = ["Concat"]\nwhen = "axsi == 2"\nstatus = "cpu"'
    )
    warnings = " ".join(cli("check", TINY, "-t", "t.toml", "--json").json["warnings"])
    assert ("did you mean Neg?" in warnings, "did you mean axis?" in warnings) == (True, True)
    assert not [typo for target in rkpatch.Registry().targets for typo in target.typos()]
