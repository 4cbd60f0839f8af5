import dataclasses
import json
import textwrap

import pytest

import rkpatch
from support import EXAMPLES

TINY = EXAMPLES / "tiny.onnxtxt"
SOFTSIGN = (EXAMPLES / "softsign.py").read_text()


def source(text):
    return "import rkpatch\n" + textwrap.dedent(text)


def rules_used(report):
    return {rewrite.rules[0] for rewrite in report.rewrites if rewrite.op == "Softsign"}


def test_a_wrapper_changes_what_the_others_offer(installed):
    assert "softsign" in rules_used(rkpatch.apply(TINY, target="rk3588"))
    wrapper = """
        @rkpatch.hookimpl(wrapper=True)
        def rkpatch_rules():
            lists = yield
            return [[rule for rule in rules if rule.name != "softsign"] for rules in lists]
    """
    installed("picky", source(wrapper))
    assert [rule.plugin for rule in rkpatch.Registry().rules if rule.name in ("softsign", "gelu")] == ["ops"]
    assert "softsign" not in rules_used(rkpatch.check(TINY, target="rk3588"))


@pytest.mark.parametrize(
    "body",
    ["1 / 0; yield", "return; yield", "(yield).clear(); 1 / 0", "yield", "yield; return [[3]]", "yield; yield"],
)
def test_a_broken_wrapper_takes_down_only_itself(body, installed):
    expected = [rule.name for rule in rkpatch.Registry().rules]
    installed("broken", source(f"@rkpatch.hookimpl(wrapper=True)\ndef rkpatch_rules():\n    {body}"))
    registry = rkpatch.Registry()
    assert [rule.name for rule in registry.rules] == expected
    assert ["broken" in problem and "fails in rkpatch_rules" in problem for problem in registry.problems] == [True]


@pytest.mark.parametrize(("mark", "winner"), [("", "softsign_as_division"), ("(trylast=True)", "softsign")])
def test_trylast_puts_rules_after_the_bundled_ones(mark, winner, installed):
    installed("mine", SOFTSIGN.replace("@rkpatch.hookimpl", f"@rkpatch.hookimpl{mark}"))
    assert rules_used(rkpatch.apply(TINY, target="rk3588")) == {winner}


def test_tryfirst_and_trylast_order_the_passes(installed):
    for name, mark in (("a", "trylast"), ("b", "optionalhook"), ("c", "tryfirst")):
        text = f"""
            @rkpatch.graph_pass(rkpatch.Stage.FINISH)
            def {name}(job): ...
            @rkpatch.hookimpl({mark}=True)
            def rkpatch_passes(): return [{name}]
        """
        installed(name, source(text))
    first, *_, second, last = (item.name for item in rkpatch.Registry().passes)
    assert (first, second, last) == ("c", "b", "a")


@pytest.mark.parametrize(
    "hook",
    ["flags()", "sections(report)", "configure(options)", "prepare(graph)", "dataset(inputs)", "rewritten(job)", "fitted(job)", "companions(job)", "finish(report)"],
)  # fmt: skip
def test_a_hook_that_raises_is_named_and_the_model_is_still_patched(hook, installed, cli):
    installed("broken", source(f"@rkpatch.hookimpl\ndef rkpatch_{hook}:\n    print('noise'); 1 / 0"))
    outcome = cli("apply", TINY, "-t", "rk3588", "-o", "out.onnx", "--json")
    assert (outcome.status, ["ZeroDivisionError" in text for text in outcome.json["warnings"]]) == (0, [True])


@pytest.mark.parametrize(
    ("mark", "hook", "body"),
    [
        ("", "configure(options)", "return True"),
        ("", "prepare(graph)", "return graph"),
        ("", "dataset(inputs)", "return [1]"),
        ("(wrapper=True)", "dataset(inputs)", "yield"),
        ("", "sections(report)", "return [rkpatch.Section('a', None)]"),
        ("", "companions(job)", "return [rkpatch.Companion('.x', 3)]"),
        ("", "companions(job)", "return [rkpatch.Companion('/../x', 'text')]"),
        ("", "passes()", "return [rkpatch.graph_pass('simplify')(print)]"),
    ],
)
def test_a_hook_that_returns_the_wrong_thing_is_named(mark, hook, body, installed, cli):
    installed("broken", source(f"@rkpatch.hookimpl{mark}\ndef rkpatch_{hook}:\n    {body}"))
    outcome = cli("apply", TINY, "-t", "rk3588", "-o", "out.onnx", "--json")
    assert (outcome.status, ["plugin broken" in text for text in outcome.json["warnings"]]) == (0, [True])


@pytest.mark.parametrize(
    ("mark", "hook", "body"),
    [
        ("", "checks(target=None)", "return []"),
        ("(wrapper=True)", "configure(options)", "yield"),
        ("(wrapper=True)", "dataset(inputs)", "return (yield)"),
        ("(hookwrapper=True)", "rules()", "yield"),
        ("", "passes()", "return [rkpatch.graph_pass(rkpatch.Stage.LAST)(lambda job: print('noise'))]"),
        ("", "companions(job)", "return [rkpatch.Companion('.txt', 'labels')]"),
    ],
)
def test_a_harmless_hook_changes_no_verdict(mark, hook, body, installed, cli):
    installed("mine", source(f"@rkpatch.hookimpl{mark}\ndef rkpatch_{hook}:\n    {body}"))
    outcome = cli("check", TINY, "-t", "onnx", "--json")
    assert (outcome.status, outcome.json["warnings"]) == (0, [])


@pytest.mark.parametrize(
    ("declared", "good", "read", "bad"),
    [
        ({"type": list[str], "choices": ["a", "b"]}, "a", ["a"], ["a", "c"]),
        ({"type": int, "choices": [1, 2]}, 2, 2, 3),
        ({"type": int}, 2, 2, "x"),
    ],
)
def test_a_flags_value_is_checked(declared, good, read, bad):
    flag = rkpatch.Flag("mine", "Help.", **declared)
    assert flag.checked(good) == read
    with pytest.raises(rkpatch.UsageError, match="--mine"):
        flag.checked(bad)


COUNTER = source("""
    @rkpatch.hookimpl
    def rkpatch_flags():
        return [rkpatch.Flag("count_op", "An operator to count.", str, default="Conv"), rkpatch.Flag("loud", "Shout.")]

    @rkpatch.hookimpl
    def rkpatch_fitted(job):
        job.report.extra["counted"] = [job.options.count_op, job.options.loud]

    @rkpatch.hookimpl
    def rkpatch_sections(report):
        return [rkpatch.Section("What <b>was</b> counted", [report.counted[0]])]
""")


@pytest.mark.parametrize("is_installed", [True, False])
@pytest.mark.parametrize(
    "command",
    [["check", "-t", "onnx"], ["apply", "-t", "onnx", "-o", "o.onnx"], ["build", "-t", "rv1126", "-o", "o.rknn"]],
)
def test_a_flag_declared_once_works_in_all_three_places(command, is_installed, installed, cli, tmp_path, save):
    (tmp_path / "counter.py").write_text(COUNTER)
    loose = [] if is_installed else ["counter.py"]
    if is_installed:
        installed("counter", COUNTER)
    name, _, target, *output = command
    model = save("(float[1,3,8,8] x) => (float[1,3,8,8] y) { y = Relu(x) }")
    typed = [*command, model, "--precision", "fp16", "--json", *(f"--plugin={file}" for file in loose)]
    assert cli(*typed).json["counted"] == ["Conv", False]
    assert cli(*typed, "--count-op", "Abs", "--loud").json["counted"] == ["Abs", True]

    (tmp_path / "r.toml").write_text(f'count-op = "Div"\nloud = true\nprecision = "fp16"\nplugin = {json.dumps(loose)}')
    assert cli(*command, model, "--json", "--config", "r.toml").json["counted"] == ["Div", True]

    report = getattr(rkpatch, name)(model, *output[1:], target=target, precision="fp16", plugin=loose, count_op="Neg")
    assert report.counted == ["Neg", False]


def test_a_section_is_in_the_terminal_the_json_and_the_page(installed, cli, tmp_path):
    installed("counter", COUNTER)
    assert "What <b>was</b> counted\n  Conv\n" in cli("check", TINY, "-t", "onnx", "--report", "page.html").out
    assert "What &lt;b&gt;was&lt;/b&gt; counted" in (tmp_path / "page.html").read_text()
    sections = cli("check", TINY, "-t", "onnx", "--json").json["sections"]
    assert sections[-1:] == [{"title": "What <b>was</b> counted", "lines": ["Conv"]}]


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("'opset', 'x'", "rkpatch has a flag of that name"),
        ("'replace', 'x'", "rkpatch has a flag of that name"),
        ("'split', 'x'", "repeats the name split"),
        ("'--mine', 'x'", "as a Python variable"),
        ("'lambda', 'x'", "as a Python variable"),
        ("'threshold', 'x', float, short='-t'", "another flag has -t"),
        ("'mine', 'x', dict", "cannot have the type"),
    ],
)
def test_a_faulty_flag_is_named_and_left_out(flag, words, installed, cli):
    installed("odd", source(f"@rkpatch.hookimpl\ndef rkpatch_flags():\n    return [rkpatch.Flag({flag})]"))
    outcome = cli("check", TINY, "-t", "onnx", "--json")
    assert (outcome.status, words in " ".join(outcome.json["warnings"])) == (0, True)


@pytest.mark.parametrize(
    ("keyword", "words"), [("splitt", "did you mean split"), ("min_cosine", "apply has no option")]
)
def test_an_unknown_keyword_is_refused(keyword, words):
    with pytest.raises(rkpatch.UsageError, match=words):
        rkpatch.apply(TINY, target="onnx", **{keyword: 1})


def test_a_plugin_offers_a_hook_to_others(installed):
    owner = """
        class Hooks:
            @rkpatch.hookspec
            def rkpatch_greetings(self, name): ...

        @rkpatch.hookimpl
        def rkpatch_addhooks():
            return [Hooks]

        @rkpatch.hookimpl
        def rkpatch_fitted(job):
            job.report.notes += job.plugins.hook.rkpatch_greetings(name="you")
    """
    installed("owner", source(owner))
    installed("guest", source("@rkpatch.hookimpl\ndef rkpatch_greetings(name):\n    return f'hello, {name}'"))
    installed("rude", source("@rkpatch.hookimpl\ndef rkpatch_greetings(name):\n    1 / 0"))
    report = rkpatch.check(TINY, target="onnx")
    assert (report.notes, ["rude" in text for text in report.warnings]) == (["hello, you"], [True])


@pytest.mark.parametrize(
    "arguments",
    [
        ["apply", TINY, "-t", "rk3588", "-o", "o.onnx", "--split", "--report", "p.html", "--plugin", EXAMPLES / "softsign.py"],
        ["build", TINY, "-t", "rv1126", "-o", "o.rknn", "--precision", "fp16"],
        ["rules"],
        ["toolchain", "list"],
    ],
)  # fmt: skip
def test_a_command_makes_one_registry(arguments, installed, cli, tmp_path):
    installed(
        "spy", source("@rkpatch.hookimpl\ndef rkpatch_addhooks():\n    open('made', 'a').write('x')\n    return []")
    )
    assert (cli(*arguments).status, (tmp_path / "made").read_text()) == (0, "x")


def test_a_jobs_options_serve_another_command():
    job = rkpatch.patch(TINY, rkpatch.Options(target="onnx"))
    assert rkpatch.check(TINY, **dataclasses.asdict(job.options)).ok


def test_a_plugins_fact_can_be_set_as_an_attribute():
    report = rkpatch.check(TINY, target="onnx")
    report.layer_errors = [rkpatch.LayerError("a", "Conv", 0.5)]
    assert json.loads(report.to_json())["layer_errors"] == [{"name": "a", "op": "Conv", "error": 0.5}]
