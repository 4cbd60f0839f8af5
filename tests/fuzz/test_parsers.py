"""Whatever a file holds, each reader gives a result or a UsageError. `--hypothesis-profile thorough` tries more."""

import contextlib
import io
import json

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rkpatch
from graphs.grown import grow
from graphs.layers import LAYERS
from rkpatch.io import wire
from rkpatch.options import parsing
from rkpatch.testing import make_model
from rkpatch_data.sample_files import list_samples
from support import EXAMPLES

SMALL = [grow(seed, LAYERS).SerializeToString() for seed in range(4)]
HEAVY = make_model("(float[1,128] x) => (float[1,128] y) { y = Gemm(x, w, b) }", w=(128, 128), b=(128,))
CONV = rkpatch.to_graph(make_model("(float[1,1,4,4] x) => (float[1,1,4,4] y) { y = Conv(x, w) }", w=(1, 1, 1, 1)))


@st.composite
def damaged(draw, whole, within=None):
    """Some bytes overwritten, dropped or put in, and perhaps the end cut off."""
    data = bytearray(draw(st.sampled_from(whole)))
    for _ in range(draw(st.integers(1, 3))):
        at, new = draw(st.integers(0, within or len(data))), draw(st.binary(max_size=2))
        data[at : at + draw(st.sampled_from([len(new)] * 4 + [0, 1, len(data)]))] = new
    return bytes(data)


def spliced(*words):
    return st.lists(st.sampled_from(words) | st.text(max_size=3), max_size=10).map("".join)


def values(*leaves):
    plain = st.sampled_from(leaves) | st.integers(-2, 30) | st.booleans() | st.floats(-1e9, 1e9) | st.text(max_size=4)
    keys = st.sampled_from(["image", "npu", "ops", "when", "status", ""])
    return st.recursive(
        plain, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3), max_leaves=4
    )


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value, ensure_ascii=False)


def document(table):
    return "\n".join(f"{key} = {toml(value)}" for key, value in table.items())


@given(damaged([HEAVY.SerializeToString()], within=120))
def test_skimming_reads_what_protobuf_reads(data):
    try:
        skeleton, spans = wire.skim(io.BytesIO(data), len(data))
        model = onnx.ModelProto.FromString(skeleton)
    except (EOFError, wire.DecodeError):
        return
    for index, (offset, length) in spans.items():
        model.graph.initializer[index].raw_data = data[offset : offset + length]
    assert model == onnx.ModelProto.FromString(data)


@given(damaged(SMALL))
def test_a_damaged_model_is_refused_or_stays_valid(tmp_path_factory, data):
    (path := tmp_path_factory.mktemp("model") / "m.onnx").write_bytes(data)
    try:
        report = rkpatch.apply(path, target="rk3588")
    except rkpatch.UsageError:
        return
    except rkpatch.Unfit as failure:
        assert failure.report.verification.status != "failed", failure.report.verification
        return
    onnx.checker.check_model(report.to_onnx())


@given(
    spliced("a.npy", "b c.npy", "gone.jpg", " ", ",", ";", "\n", "\r", "\t", '"', "#", "\\", "/", "~", "\0", "x" * 300)
)
def test_a_dataset_list_names_only_files_that_are_there(tmp_path_factory, text):
    folder = tmp_path_factory.mktemp("list")
    for name in ("a.npy", "b c.npy"):
        np.save(folder / name, 0)
    (folder / "list.txt").write_text(text, "utf-8")
    with contextlib.suppress(rkpatch.UsageError):
        assert all(file.is_file() for (file,) in list_samples(folder / "list.txt", ["x"]))


@pytest.mark.parametrize("parse", [parsing.shapes, parsing.values, parsing.mean])
@given(spliced("x", ":", ",", "1", "-", "0", ".", "e9", " ", "[", "]", "a.npy", "true", "nan", "²", "٣", "9" * 5000))
def test_a_flag_is_read_or_refused(parse, text):
    with contextlib.suppress(rkpatch.UsageError):
        assert len(parse([text])) == 1


RECIPE_KEYS = """format apply input-shape input-value outputs opset mean std channel-mean-value dataset skip force
    plugin precision split resize toolkit-version report"""


@given(
    st.dictionaries(st.sampled_from(RECIPE_KEYS.split()), values("image:1,3,8,8", "gelu", "~no/x", "\0"), max_size=2)
)
def test_a_recipe_is_followed_or_refused(cli, tmp_path, table):
    (tmp_path / "r.toml").write_text(document(table), "utf-8")
    outcome = cli("check", EXAMPLES / "tiny.onnxtxt", "--target", "onnx", "--skip", "onnxsim", "--config", "r.toml")
    assert outcome.status in (0, 1) or (outcome.status == 2 and "rror" in outcome.err)


PROFILE_KEYS = (
    "format extends name operators limits precisions min_opset max_opset max_ir_version settings unlisted probed"
)


@given(st.dictionaries(st.sampled_from(PROFILE_KEYS.split()), values("rk3588", "Conv", "npu", "p.toml"), max_size=2))
def test_a_profile_is_used_or_refused(cli, save, tmp_path, table):
    (tmp_path / "p.toml").write_text(document(table), "utf-8")
    outcome = cli("check", save("(float[2] x) => (float[2] y) { y = Flatten<axis=0>(x) }"), "--target", "p.toml")
    assert outcome.status in (0, 1) or (outcome.status == 2 and "error" in outcome.err)


@given(spliced("x", ".shape", ".least", "strides", "max(", "inside(", "'Conv(a, _)'", "'Conv(a, [)'", ")", "[0]", "[9]", " > ", "/", "0", " and ", " for x in ", "inputs"))  # fmt: skip
def test_a_condition_is_refused_or_has_a_verdict(tmp_path_factory, when):
    path = tmp_path_factory.mktemp("profile") / "p.toml"
    path.write_text(
        document({"unlisted": "npu", "limits": [{"ops": ["Conv"], "status": "cpu", "when": when}]}), "utf-8"
    )
    with contextlib.suppress(rkpatch.UsageError):
        assert len(list(rkpatch.read_profile(path).findings(CONV.nodes[0]))) <= 1


@given(st.recursive(st.sampled_from(["a", "_", "1", "-2.5", "...", "'s'", "[a]", "a + 1", "k=1", "*a", "None"]), lambda inner: st.tuples(st.sampled_from(["Conv", "(Conv | Add)", "y := Conv", "a.b"]), st.lists(inner, max_size=3)).map(lambda call: f"{call[0]}({', '.join(call[1])})"), max_leaves=4))  # fmt: skip
def test_a_pattern_is_refused_when_it_is_written_or_never_raises(text):
    try:
        pattern = rkpatch.Pattern(text)
    except (SyntaxError, ValueError):
        return
    assert all(match.root is CONV.nodes[0] for match in pattern.around(CONV.nodes[0]))
