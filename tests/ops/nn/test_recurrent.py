import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphs.calls import call, check_by_runtime, normal
from rkpatch.testing import check_declines
from rkpatch_ops.nn import recurrent
from support import ops_of

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
DIRECTIONS = st.sampled_from(["forward", "reverse", "bidirectional"])


def layer(op, direction="forward", steps=3, optional="bhc", outputs=None, layout=0, values=None, **attributes):
    lanes, rows = 1 + (direction == "bidirectional"), 4 * GATES[op]
    state = (2, lanes, 4) if layout else (lanes, 2, 4)
    extras = {"b": normal(lanes, 2 * rows), "n": np.array([steps, steps // 2], np.int32), "h": normal(*state)}
    if op == "LSTM":
        extras |= {"c": normal(*state, seed=1), "p": normal(lanes, 12)}
    tensors = {
        "x": normal(2, steps, 5) if layout else normal(steps, 2, 5),
        "w": normal(lanes, rows, 5) / 4,
        "r": normal(lanes, rows, 4) / 4,
        **{name: x if name in optional else None for name, x in extras.items()},
        **(values or {}),
    }
    attributes |= {"hidden_size": 4, "direction": direction, "layout": layout}
    return call(op, 19, tensors, {*"wrbp", *(values or ())}, outputs=outputs or 2 + (op == "LSTM"), **attributes)


@given(st.sampled_from(list(GATES)), DIRECTIONS, st.integers(1, 3), st.sets(st.sampled_from("bnhcp")), st.data())
def test_unrolling(op, direction, steps, optional, data):
    attributes = {"clip": data.draw(st.sampled_from([None, 0.5]))}
    if flag := {"GRU": "linear_before_reset", "LSTM": "input_forget"}.get(op):
        attributes[flag] = data.draw(st.integers(0, 1))
    check_by_runtime(recurrent.unroll_recurrence, *layer(op, direction, steps, optional, **attributes), 11)


@pytest.mark.parametrize(
    ("activations", "alphas", "betas"),
    [
        (["HardSigmoid", "Relu", "Softsign"], None, None),
        (["HardSigmoid", "Tanh", "LeakyRelu"], [0.3, 0.1], [0.4]),
        (["Sigmoid", "ScaledTanh", "Affine"], [1.5, 0.5], [0.7, 0.1]),
        (["Sigmoid", "Elu", "Softplus"], [0.5], None),
    ],
)
def test_activations(activations, alphas, betas):
    case = layer("LSTM", activations=activations, activation_alpha=alphas, activation_beta=betas)
    check_by_runtime(recurrent.unroll_recurrence, *case)


def test_unrolling_makes_plain_layers_and_no_first_state():
    zeros = np.zeros((1, 2, 4))
    result = check_by_runtime(recurrent.unroll_recurrence, *layer("LSTM", values={"h": zeros, "c": zeros}))
    assert set(ops_of(result)) == {"Gemm", "Split", "Sigmoid", "Tanh", "Add", "Mul", "Reshape", "Transpose", "Concat"}
    assert ops_of(result).count("Gemm") == 3  # the input's, and one for each step but the first


def test_a_long_sequence_is_not_unrolled():
    check_declines(recurrent.unroll_recurrence, layer("RNN", steps=600)[0], "600 steps")


@pytest.mark.parametrize("rule", [recurrent.recurrence_time_first, recurrent.unroll_recurrence])
@pytest.mark.parametrize("op", GATES)
def test_batch_first(rule, op):
    check_by_runtime(rule, *layer(op, "bidirectional", layout=1), 11)


def test_idle_inputs():
    case = layer("LSTM", values={"n": np.array([3, 3], np.int32), "p": np.zeros((1, 12))})
    (node,) = check_by_runtime(recurrent.recurrence_without_idle_inputs, *case).graph.node
    assert node.input == ["x", "w", "r", "b", "", "h", "c"]


@given(st.sampled_from(list(GATES)), DIRECTIONS, st.integers(1, 3))
def test_last_state(op, direction, steps):
    case = layer(op, direction, steps, outputs=[0, 1, 1] if op == "LSTM" else [0, 1])
    assert op in ops_of(check_by_runtime(recurrent.last_state_from_sequence, *case))


def test_named_sequence():
    (node,) = check_by_runtime(recurrent.recurrence_with_named_sequence, *layer("LSTM", outputs=[0, 1, 1])).graph.node
    assert all(node.output)


def test_forms_that_do_not_apply():
    check_declines(recurrent.last_state_from_sequence, layer("GRU", optional="n", outputs=[0, 1])[0], "end early")
    check_declines(recurrent.recurrence_with_named_sequence, layer("GRU")[0])
    check_declines(recurrent.recurrence_time_first, layer("GRU")[0])
    check_declines(recurrent.recurrence_without_idle_inputs, layer("GRU")[0])


@pytest.mark.parametrize("op", GATES)
def test_recurrence_with_all_outputs(op):
    result = check_by_runtime(recurrent.recurrence_with_all_outputs, *layer(op, outputs=1))
    assert len(result.graph.node[0].output) == 2 + (op == "LSTM")
    check_declines(recurrent.recurrence_with_all_outputs, layer(op)[0])


@given(st.sampled_from(list(GATES)), st.sampled_from(["", "b", "bhc", "bhcp"]), st.integers(1, 3))
def test_directions_side_by_side(op, optional, outputs):
    both_ways = layer(op, "bidirectional", optional=optional, outputs=min(outputs, 2 + (op == "LSTM")))
    assert ops_of(check_by_runtime(recurrent.directions_side_by_side, *both_ways)).count(op) == 1


def test_directions_stay_apart():
    check_declines(recurrent.directions_side_by_side, layer("GRU", "bidirectional", optional="bn")[0], "end early")
    check_declines(recurrent.directions_side_by_side, layer("GRU", "reverse")[0])
