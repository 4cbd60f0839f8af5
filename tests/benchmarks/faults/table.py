"""Fifty small faults in bundled rules. Each replaces one fragment of a rule's source, or of a helper that it calls."""

from typing import NamedTuple


class Fault(NamedTuple):
    rule: str
    old: str
    new: str
    helper: str = ""  # as the rule's module names it


def without(rule, condition, helper=""):
    """A rule whose condition always holds."""
    return Fault(rule, condition, "True", helper)


FAULTS = {
    "sign": [
        Fault("leaky_relu", "* -slope", "* slope"),
        Fault("rotary_embedding", "a * cos - b * sin", "a * cos + b * sin", "_rotate_halves"),
        Fault("smallest_as_largest", "[-values, indices]", "[values, indices]"),
        Fault("unroll_recurrence", "(h - candidate)", "(candidate - h)", "Cell._gru"),
        Fault("dynamic_matmul_in_float", "y + bias", "y - bias"),
        Fault("dft_as_matmul", "[[1], [1j]]", "[[1], [-1j]]", "_basis"),
        Fault("rows_scaled_last", "y + op.Mul", "y - op.Mul"),
    ],
    "axis": [
        Fault("cumsum_as_matmul", 'ones if node.arg("reverse") else ones.T', "ones.T"),
        Fault("blocks_by_transpose", "[0, 3, 5, 1, 2, 4]", "[0, 5, 3, 1, 2, 4]"),
        Fault("transposed_as_convolution", "[::-1], 3)", ", 3)", "_flipped"),
        Fault("instance_normalization", "range(2, x.rank)", "range(1, x.rank)"),
        Fault("skip_layer_normalization", "axis=-1", "axis=-2"),
        Fault("pad_by_concatenation", "[*left, y, *right]", "[*right, y, *left]"),
    ],
    "constant": [
        Fault("hard_swish", "1 / 6", "1 / 5"),
        Fault("gelu", "0.044715", "0.054715", "_tanh_gelu"),
        Fault("quick_gelu", "1.702", "1.72"),
        Fault("triangle", "k - 1", "k"),
        Fault("lrn", "k=size // 2", "k=(size - 1) // 2"),
        Fault("scatter_mean_as_sums", "node, ones(x),", "node, ones(x) * 2,"),
        Fault("matmul_in_parts", "range(0, depth,", "range(1, depth,"),
        Fault("acos", "math.sqrt(2)", "1.4"),
    ],
    "edge": [  # right on noise, and wrong on zeros, ties or whole numbers
        Fault("sign", "op.Greater(x, 0)", "op.GreaterOrEqual(x, 0)"),
        Fault("or_equal", "op.Or(op.Greater(a, b), op.Equal(a, b))", "op.Greater(a, b)"),
        Fault("ceil", "-op.Floor(-node.inputs[0])", "op.Floor(node.inputs[0]) + 1"),
        Fault("round_half_to_even", "* is_odd", "* (1 - is_odd)"),
        Fault("floored_modulo", "op.Less(", "op.LessOrEqual("),
        Fault("hardmax", "op.ArgMax(x, axis=axis), places", "op.ReduceMax(x, [axis]), x"),
        Fault("last_index_from_first", "last - op.like(node, backwards,", "op.like(node, x,"),
        Fault("max_pool_indices", ".T[::-1]", ".T"),
    ],
    "dropped guard": [
        Fault("lp_normalization", "_over_norm(op, x, ", "op.Div(x, "),
        Fault("softmax_in_parts", "x - op.ReduceMax(x, axes)", "x", "written_out_softmax"),
        Fault("reduce_log_sum_exp", "saturated(op, op.ReduceMax(x, axes))", "0.0"),
        Fault("softplus", "op.Relu(x) + op.Log(op.Exp(-op.Abs(x)) + 1)", "op.Log(op.Exp(x) + 1)"),
        Fault("erf_as_tanh", "op.Clip(node.inputs[0], -ERF_END, ERF_END)", "node.inputs[0]"),
        Fault("thresholded_relu", "op.Clip(x, alpha)", "x"),
        Fault("max_with_constant", "op.Clip(x, bound.values.min())", "x"),
        Fault("attention", "op.Clip(added, MASK_BIAS)", "added", "_bias"),
        Fault("choice_as_blend", "Branch(op, node).term(b, op.Sub(1, mask))", "(1 - mask) * b"),
        Fault("rms_normalization", 'node.arg("epsilon")', "0.0"),
    ],
    "missing condition": [
        Fault("one_cast", " or not np.can_cast(x.dtype, between.dtype)", ""),
        Fault("choose_in_float32", "narrow.name not in NARROW or ", ""),
        Fault("written_out_rows_as_batch", " or not is_by_row", ""),
        Fault("softmax_from_parts", "is_shared and ", ""),
        Fault("choice_as_extremum", "same(a, p) and same(b, q)", "same(a, p)"),
        without("power_of_constant", "(base.values > 0).all()"),
        without("softmax_without_nan_guard", "not bounds(p).may_be_nan"),
        without("shrink", "threshold >= 0"),
        without("pad_into_pool", 'not np.any(pad.arg("constant_value"))'),
        without("pool_by_blocks", "not any(span.before or span.after for span in window)"),
        without("last_state_from_sequence", 'not node.input("sequence_lens")'),
    ],
}
