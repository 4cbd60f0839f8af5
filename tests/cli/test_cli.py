import subprocess
import sys

import numpy as np
import onnx
import pytest

from rkpatch.testing import make_model
from support import EXAMPLES, assert_same_values, ops_of, random_feeds

TINY = EXAMPLES / "tiny.onnxtxt"
STUCK = "(float[1,8] x) => (int64[2,n] y) { s = Softsign(x) y = NonZero(s) }"


def test_apply_says_what_changed_why_and_how_far(cli):
    outcome = cli("apply", TINY, "--target", "RK3588", "-o", "out.onnx")
    assert outcome.status == 0
    for words in ("opset 20 -> 19", "Softsign has no kernel", "scores changed by at most", "is now [1,3,32,32]"):
        assert words in outcome.out
    onnx.checker.check_model("out.onnx", full_check=True)
    assert_same_values(onnx.parser.parse_model(TINY.read_text()), "out.onnx")


def test_the_same_input_gives_the_same_bytes_and_a_second_run_changes_nothing(cli, tmp_path):
    for source, name in ((TINY, "a"), (TINY, "b"), ("a.onnx", "c")):
        assert cli("apply", source, "--target", "rk3588", "-o", f"{name}.onnx").status == 0
    assert len({(tmp_path / f"{name}.onnx").read_bytes() for name in "abc"}) == 1


def test_check_passes_only_what_runs_as_it_is(cli, tmp_path):
    before = cli("check", TINY, "--target", "rk3588", "--json")
    softsign = next(item for item in before.json["obstacles"] if item["op"] == "Softsign" and "kernel" in item["why"])
    assert (before.status, softsign["node"], softsign["mended_by"][0]) == (1, "Softsign", "softsign")
    assert not list(tmp_path.iterdir())
    cli("apply", TINY, "--target", "rk3588", "-o", "out.onnx")
    assert cli("check", "out.onnx", "--target", "rk3588").status == 0


def test_an_unfit_model_leaves_the_earlier_output_and_names_the_cut(cli, save, tmp_path):
    model = save(STUCK)
    (tmp_path / "out.onnx").write_text("earlier")
    outcome = cli("apply", model, "--target", "rk3588", "-o", "out.onnx")
    assert (outcome.status, "--outputs s" in outcome.out) == (1, True)
    assert (tmp_path / "out.onnx").read_text() == "earlier"
    assert cli("apply", model, "--target", "rk3588", "-o", "out.onnx", "--outputs", "s").status == 0


@pytest.mark.parametrize(
    ("text", "opset"), [(STUCK, 19), (STUCK.replace("y = NonZero(s)", "b = BitCast<to=6>(s) y = NonZero(b)"), 26)]
)
def test_partial_saves_what_could_be_mended(text, opset, cli, save):
    assert cli("apply", save(text, opset), "--target", "rk3588", "-o", "out.onnx", "--partial").status == 1
    onnx.checker.check_model("out.onnx", full_check=True)
    assert "Softsign" not in ops_of("out.onnx")


def test_the_input_is_replaced_only_when_asked(cli, save, tmp_path):
    model = save("(float[1,256] x) => (float[1,256] y) { m = MatMul(x, w) y = Softsign(m) }", w=(256, 256))
    original = onnx.load(model)
    (tmp_path / "link.onnx").symlink_to(model)
    assert cli("apply", model, "--target", "rk3588", "-o", "link.onnx").status == 2
    assert cli("apply", model, "--target", "rk3588", "--in-place").status == 0
    assert "Softsign" not in ops_of(model)
    assert_same_values(original, model)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--target", "rk3589"], "did you mean rk3588"),
        (["--opset", "20"], "takes opsets"),
        (["--input-shape", "imag:1,3,32,32"], "did you mean image"),
        (["--input-shape", "image:1,3"], "Give 4"),
        (["--input-shape", "image:1,-3,a"], "Cannot read --input-shape"),
        (["--input-value", "image"], "NAME:16000"),
        (["--outputs", "poled"], "did you mean pooled"),
        (["--skip", "softsgn"], "did you mean softsign"),
        (["--force", "gelu", "--skip", "ops"], "Keep one"),
        (["--toolkit-version", "0.1"], "2.5.0"),
        (["--plugin", "nowhere.py"], "nowhere.py"),
        (["--dataset", "nowhere.txt"], "nowhere.txt"),
        (["--mean", "1,2"], "3 channels"),
        (["--std", "0"], "above 0"),
        (["--resize", "crop"], "letterbox"),
        (["-o", "."], "not a plain file"),
    ],
)
def test_wrong_options_get_one_message(arguments, words, cli):
    outcome = cli("apply", TINY, "--target", "rk3588", "-o", "out.onnx", *arguments)
    assert (outcome.status, outcome.err.count("\n"), words in outcome.err) == (2, 1, True)


def test_skip_and_only_narrow_the_rules(cli):
    assert cli("apply", TINY, "--target", "rk3588", "-o", "out.onnx", "--skip", "ops").status == 1
    outcome = cli("apply", TINY, "--target", "rk3588", "-o", "out.onnx", "--only", "gelu", "--json")
    assert [rewrite["rules"] for rewrite in outcome.json["rewrites"]] == [["gelu"]]


def test_names_from_a_model_stay_text(cli, save):
    model = make_model(STUCK)
    model.graph.node[0].output[0] = model.graph.node[1].input[0] = "a b; $(rm)"
    model.graph.node[1].name = "[bold]\x1b[2J\nIt fits."
    outcome = cli("check", save(model), "--target", "rk3588")
    assert "[bold]\\x1b[2J\\nIt fits." in outcome.out
    assert "--outputs 'a b; $(rm)'" in outcome.out


def test_a_dataset_feeds_the_verification(cli, save, tmp_path):
    model = save("(float[4] x, float[4] k) => (float[4] y) { d = Sub(x, k) s = Sqrt(d) y = Softsign(s) }")
    np.save("high.npy", np.full(4, 9.0))
    np.save("low.npy", np.ones(4))
    (tmp_path / "list.txt").write_text("high.npy low.npy\n")
    outcome = cli("apply", model, "--target", "rk3588", "-o", "out.onnx", "--dataset", "list.txt", "--json")
    assert outcome.json["verification"]["detail"] == "on 1 of the dataset's 1 samples"


@pytest.mark.parametrize(("command", "name"), [("rules", "softsign"), ("targets", "vim3"), ("plugins", "batch")])
def test_lists(command, name, cli):
    assert name in cli(command).out
    assert name in [row["name"] for row in cli(command, "--json").json]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import nothing_like_it", "ModuleNotFoundError"),
        ("import rkpatch\n@rkpatch.hookimpl\ndef rkpatch_rule(): ...", "did you mean rkpatch_rules"),
        ("def rkpatch_rules(): ...", "lacks @rkpatch.hookimpl"),
        ("import rkpatch\n@rkpatch.hookimpl\ndef rkpatch_rules(): return [len]", "len is not a Rule"),
        ("x = (", "SyntaxError"),
    ],
)
def test_a_broken_loose_plugin_is_explained(source, words, cli, tmp_path):
    (tmp_path / "broken.py").write_text(source)
    outcome = cli("check", TINY, "--target", "rk3588", "--plugin", "broken.py")
    assert (outcome.status, words in outcome.err) == (2, True)


@pytest.mark.parametrize(
    ("flag", "slow"), [("--help", {"onnxruntime", "onnxsim"}), ("--version", {"onnx", "onnxruntime", "numpy"})]
)
def test_help_and_version_leave_out_slow_imports(flag, slow):
    script = "import atexit, runpy, sys; atexit.register(lambda: print(*sys.modules)); runpy.run_module('rkpatch')"
    words = subprocess.run(
        [sys.executable, "-c", script, flag], capture_output=True, text=True, check=True
    ).stdout.split()
    assert ("rkpatch_cli.main" in words, slow & set(words)) == (True, set())


def test_no_output_replaces_another_input(cli, tmp_path):
    (tmp_path / "model.onnxtxt").write_text(TINY.read_text())
    (tmp_path / "list.txt").write_text("a.npy")
    for arguments in (["--in-place"], ["--dataset", "list.txt", "-o", "list.txt"], ["--in-place", "-o", "out.onnx"]):
        assert cli("apply", "model.onnxtxt", "--target", "rk3588", *arguments).status == 2
    assert ((tmp_path / "model.onnxtxt").read_text(), (tmp_path / "list.txt").read_text()) == (
        TINY.read_text(),
        "a.npy",
    )


def test_ends_that_the_compiler_would_drop_are_stated(cli, save):
    model = save(
        "(float[1,4] x, float[9] idle, float[1] k) => (float[1,4] y, float[1,4] x, float[1] k) { y = Relu(x) }"
    )
    assert cli("apply", model, "--target", "rk3588", "--input-value", "k:2", "-o", "out.onnx").status == 0
    graph = onnx.load("out.onnx").graph
    assert ([v.name for v in graph.input], [v.name for v in graph.output]) == (["x"], ["y", "x_out", "k"])


def test_an_input_that_only_meets_a_zero_is_dropped(cli, save):
    model = save("(float[1,4] x, float[1,4] e) => (float[1,4] y) { m = Mul(e, k) a = Add(x, m) y = Relu(a) }", k=0.0)
    assert "input e is removed" in cli("apply", model, "--target", "rk3588", "-o", "out.onnx").out
    assert_same_values(model, "out.onnx", random_feeds(model))
