import numpy as np
import pytest

import rkpatch
from rkpatch.testing import make_model
from run_models import original_outputs
from sequence_models import assert_agrees, noise, patched, recurrent


def pairs(fed, given, **options):
    model = make_model(
        f'(float[1,4] x, float[1,4] "{fed}") => (float[1,4] y, float[1,4] "{given}") {{ y = Relu(x) "{given}" = Add(x, "{fed}") }}'
    )
    return rkpatch.check(model, target="onnx", **options).extra.get("states", {})


@pytest.mark.parametrize(
    ("fed", "given"),
    [
        ("state", "stateN"),
        ("h", "hn"),
        ("c0", "cn"),
        ("h_in", "h_out"),
        ("cached_avg_0", "new_cached_avg_0"),
        ("in_cache0", "out_cache0"),
        ("prevState", "nextState"),
    ],
)
def test_the_usual_names_are_paired(fed, given):
    assert pairs(fed, given) == {given: fed}


@pytest.mark.parametrize(
    ("fed", "given"),
    [
        ("input", "output"),
        ("image_in", "image_out"),
        ("hidden_states", "out_hidden_states"),
        ("a:0", "b:0"),
        ("input_values", "output_values"),
        ("keypoints_in", "keypoints_out"),
        ("init_image", "new_image"),
    ],
)
def test_other_names_are_paired_when_asked(fed, given):
    assert pairs(fed, given) == {}
    assert pairs(fed, given, state=[f"{given}:{fed}"]) == {given: fed}


@pytest.mark.parametrize(
    ("text", "words"), [("b", "Write OUTPUT:INPUT"), ("a:b", "no output a"), ("b:c", "no input c")]
)
def test_a_bad_pair_is_named(text, words):
    with pytest.raises(rkpatch.UsageError, match=words):
        pairs("a", "b", state=[text])


def test_ends_of_other_shapes_are_no_state():
    model = make_model("(float[1,4] x, float[2,4] state) => (float[3,4] stateN) { stateN = Concat<axis=0>(state, x) }")
    assert "states" not in rkpatch.check(model, target="onnx").extra
    with pytest.raises(rkpatch.UsageError, match="pass --max-length"):
        rkpatch.check(model, target="onnx", state=["stateN:state"])


def test_a_state_has_the_batch_of_the_other_inputs():
    model = make_model("(float[B,8] x, float[1,B,8] h0) => (float[1,B,8] hn) { hn = Add(h0, x) }")
    assert rkpatch.apply(model, target="onnx", input_shape={"x": [4, 8]}).graph.inputs[1].shape == (1, 4, 8)
    unnamed = make_model("(float[?,8] x, float[2,?,8] h0) => (float[2,?,8] hn) { hn = Add(h0, x) }")
    assert rkpatch.apply(unnamed, target="onnx").graph.inputs[1].shape == (2, 1, 8)


def test_a_scalar_input_gets_an_axis_for_the_compiler(tmp_path):
    model = make_model("(float[1,8] x, float k, int64 i) => (y) { a = Mul(x, k) y = Gather<axis=1>(a, i) }")
    session, report = patched(model, tmp_path, "rk3588")
    assert [value.shape for value in report.graph.inputs] == [(1, 8), (1,), (1,)]
    assert_agrees(session, model, {"x": noise(1, 8), "k": np.array(2, "float32"), "i": np.array(3)})


def rolled(steps):
    state, states = np.zeros((1, 8), "float32"), []
    for x in steps:
        states.append(state)
        state = original_outputs(recurrent(), {"x": x, "state": state})["stateN"]
    return states


def test_a_session_keeps_the_state_unless_it_is_given(tmp_path):
    (session, _), steps = patched(recurrent(), tmp_path), noise(4, 1, 8)
    np.testing.assert_allclose([session.run({"x": x})["stateN"] for x in steps[:3]], rolled(steps)[1:], atol=1e-6)
    given = session.run({"x": steps[0], "state": np.zeros((1, 8))})["stateN"]
    session.reset()
    np.testing.assert_array_equal(session.run({"x": steps[0]})["stateN"], given)


@pytest.mark.parametrize("form", ["signal", "stacked", "files"])
def test_calibration_rolls_the_model_over_a_sequence(form, tmp_path):
    steps = noise(6, 1, 8)
    for index, array in enumerate({"signal": [steps.ravel()], "stacked": [steps], "files": steps}[form]):
        np.save(tmp_path / f"{index}.npy", array)
    job = rkpatch.patch(recurrent(), rkpatch.Options(target="onnx", dataset=tmp_path))
    np.testing.assert_allclose([sample["state"] for sample in job.dataset], rolled(steps), atol=1e-6)


def test_recorded_states_are_used_as_they_are(tmp_path):
    np.savez(tmp_path / "a.npz", x=noise(1, 8), state=(state := noise(1, 8)))
    job = rkpatch.patch(recurrent(), rkpatch.Options(target="onnx", dataset=tmp_path))
    np.testing.assert_array_equal(next(iter(job.dataset))["state"], state)
    assert not job.report.extra.get("closed_loop")
