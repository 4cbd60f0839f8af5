import numpy as np
import onnx
import pytest

import rkpatch
from rkpatch.testing import make_model
from run_models import original_outputs
from sequence_models import assert_agrees, decoder, decoder_feeds, noise, patched


@pytest.mark.parametrize("has_mask", [True, False])
def test_one_graph_serves_every_step_and_the_prompt(has_mask, tmp_path):
    session, report = patched(model := decoder(has_mask), tmp_path, "rk3588", max_length=12)
    assert {value.name: value.shape for value in report.graph.outputs}["present.0.key"] == (1, 2, 1, 8)
    assert not any(node.op == "Expand" for node in report.graph.nodes)  # grouped heads share the cache
    for past, tokens in ((0, 1), (5, 1), (12, 1), (0, 6), (3, 10)):
        assert_agrees(session, model, decoder_feeds(has_mask, past, tokens))
    with pytest.raises(rkpatch.UsageError, match="'P' is 13"):
        session.run(decoder_feeds(has_mask, 13, 1))


def test_a_prompt_may_have_a_shape_of_its_own(tmp_path):
    session, report = patched(model := decoder(True), tmp_path, max_length={"": 12, "S": 4})
    assert report.graph.inputs[0].shape == (1, 4)
    for past, tokens in ((0, 1), (2, 3), (12, 4), (1, 11)):
        feeds = decoder_feeds(True, past, tokens)
        feeds["attention_mask"][0, 1:2] = 0
        assert_agrees(session, model, feeds)


def test_the_cache_ends_where_the_positions_do(tmp_path):
    assert patched(decoder(False), tmp_path, max_length=64)[1].lengths["limits"] == {"P": [0, 63]}


def test_a_session_keeps_the_cache_until_it_is_reset(tmp_path):
    session, _ = patched(model := decoder(False), tmp_path, max_length=12)
    whole = decoder_feeds(False, 0, 7)
    for _ in range(2):
        logits = [session.run({"input_ids": ids})["logits"] for ids in np.split(whole["input_ids"], [4, 5, 6], 1)]
        np.testing.assert_allclose(np.concatenate(logits, 1), original_outputs(model, whole)["logits"], atol=1e-4)
        session.reset()


def test_token_ids_alone_calibrate_every_step(tmp_path):
    np.save(tmp_path / "ids.npy", np.arange(9)[None])
    job = rkpatch.patch(decoder(False), rkpatch.Options(target="onnx", max_length=12, dataset=tmp_path / "ids.npy"))
    filled = [np.count_nonzero(sample["past_key_values.0.key"].any((0, 1, 3))) for sample in job.dataset]
    assert filled == list(range(9))


def merged_decoder():
    """Without a cache it takes the prompt alone, as Whisper's does."""
    model, helper = decoder(False), onnx.helper
    branches = {}
    for name, tag in (("then_branch", "step/"), ("else_branch", "prompt/")):
        outer = {value.name for value in (*model.graph.input, *model.graph.initializer)}
        empty = {value.name for value in model.graph.input[1:]} if tag == "prompt/" else set()

        def renamed(names, tag=tag, kept=outer - empty):
            return [x if x in kept else tag + x for x in names]

        nodes = [
            helper.make_node("Constant", [], [tag + x], value=onnx.numpy_helper.from_array(noise(1, 2, 0, 8)))
            for x in sorted(empty)
        ]
        for node in model.graph.node:
            nodes.append(helper.make_node(node.op_type, renamed(node.input), renamed(node.output)))
            nodes[-1].attribute.extend(node.attribute)
        branches[name] = helper.make_graph(
            nodes, name, [], [helper.make_tensor_value_info(tag + y.name, 1, None) for y in model.graph.output]
        )
    del model.graph.node[:]
    model.graph.node.append(
        helper.make_node("If", ["use_cache_branch"], [y.name for y in model.graph.output], **branches)
    )
    model.graph.input.append(helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1]))
    return model


def test_a_merged_decoder_becomes_two_models_behind_one_session(tmp_path):
    session, report = patched(model := merged_decoder(), tmp_path, "rk3588", max_length=12)
    assert report.companions == [str(tmp_path / "out.prompt.onnx")]
    for past, tokens, switch in ((0, 5, False), (5, 1, True)):
        assert_agrees(session, model, decoder_feeds(False, past, tokens) | {"use_cache_branch": np.array([switch])})
    with pytest.raises(rkpatch.UsageError, match="'use_cache_branch' is missing"):
        session.run(decoder_feeds(False, 5, 1))


@pytest.mark.parametrize(("other", "is_rounded"), [("Relu(x)", True), ("Relu(n)", False)])
def test_a_norms_scale_is_rounded_where_weights_can_make_up_for_it(other, is_rounded, tmp_path):
    text = f"""(float[1,1,8] x, float[1,P,8] past) => (float[1,1,8] y, float[1,Q,8] present) {{
        n = LayerNormalization(x, g, b) k = MatMul(n, w) present = Concat<axis=1>(past, k)
        m = ReduceSum(present, time) o = {other} y = Add(m, o) }}"""
    model = make_model(text, 17, g=(8,), b=(8,), w=(8, 8), time=[1])
    session, report = patched(model, tmp_path, "rk3588", max_length=6)
    (scale,) = (node.inputs[1].values for node in report.graph.nodes if node.op == "LayerNormalization")
    assert np.array_equal(scale, scale.astype("float16")) == is_rounded
    assert_agrees(session, model, {"x": noise(1, 1, 8), "past": noise(1, 3, 8)}, 1e-6)


@pytest.mark.parametrize(("groups", "axis", "is_shared"), [(1, 2, True), (2, 2, True), (2, 1, False)])
def test_heads_share_a_cache_only_in_groups_side_by_side(groups, axis, is_shared, tmp_path):
    text = f"""(float[1,{groups},1,8] k, float[1,6,1,8] q, float[1,{groups},P,8] past) => (float[1,6,1,Q] y, float[1,{groups},Q,8] present) {{
        present = Concat<axis=2>(past, k) u = Unsqueeze(present, axis) e = Expand(u, copies) r = Reshape(e, heads)
        t = Transpose<perm=[0,1,3,2]>(r) s = Mul(t, half) y = MatMul(q, s) }}"""
    copies = [6 // groups if index == axis else 1 for index in range(5)]
    model = make_model(text, 17, axis=[axis], copies=copies, heads=[1, 6, -1, 8], half=0.5)
    session, report = patched(model, tmp_path, max_length=6)
    assert any(node.op == "Expand" for node in report.graph.nodes) != is_shared
    feeds = {"k": noise(1, groups, 1, 8), "q": noise(1, 6, 1, 8), "past": noise(1, groups, 3, 8)}
    assert_agrees(session, model, feeds)


@pytest.mark.parametrize(("low", "is_added"), [(-3e38, True), (-5.0, False)])
def test_the_lowest_float_is_added_to_the_scores(low, is_added, tmp_path):
    text = """(float[1,1] x, float[1,M] mask, float[1,P] past) => (float[1,1] y, float[1,Q] present) {
        present = Concat<axis=1>(past, x) hidden = Less(mask, half) t = Tanh(present)
        scores = Where(hidden, low, t) p = Softmax(scores) y = ReduceMax(p) }"""
    session, report = patched(model := make_model(text, 17, low=low, half=0.5), tmp_path, max_length=6)
    choice = next(node for node in report.graph.nodes if node.op == "Where")
    assert choice.inputs[2].is_constant == is_added
    assert_agrees(session, model, {"x": noise(1, 1), "mask": np.float32([[0, 1, 1, 1]]), "past": noise(1, 3)})
