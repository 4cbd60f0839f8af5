import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from graphs.windows import single, sliding_windows
from rkpatch.testing import check_declines, check_rule
from rkpatch_ops.nn import convolution, window_attributes
from support import ops_of

TRANSPOSED = [convolution.transposed_by_zero_insertion, convolution.transposed_as_convolution]
AUTO_PADS = st.sampled_from(["SAME_UPPER", "SAME_LOWER"])


def conv(data, sizes, attrs, op="Conv"):
    """With groups, a batch, a bias and computed weights, or without."""
    groups, batch = data.draw(st.integers(1, 2)), data.draw(st.integers(1, 2))
    shape = (*((3 * groups, 2) if op == "Conv" else (2 * groups, 3)), *attrs["kernel_shape"])
    weights = list(shape) if data.draw(st.booleans()) else shape
    bias = data.draw(st.sampled_from([None, (3 * groups,)]))
    return single(op, [batch, 2 * groups, *sizes], weights, bias, group=groups, **attrs)


@given(sliding_windows(stride=9), st.data())
def test_strides_as_channels(window, data):
    assume(max(window[1]["strides"]) > 2)
    result = check_rule(convolution.stride_as_channels, conv(data, *window))
    assert max(next(a.ints for node in result.graph.node for a in node.attribute if a.name == "strides")) <= 2


@given(sliding_windows(kernel=70, dilation=1), st.data())
def test_long_kernels(window, data):
    assume(any(k > 15 * s for k, s in zip(window[1]["kernel_shape"], window[1]["strides"])))
    assume(np.prod(window[1]["kernel_shape"]) < 1500)
    check_rule(convolution.long_kernel_by_phases, conv(data, *window))


@given(sliding_windows(kernel=20, dilation=6), st.data())
def test_kernels_in_pieces(window, data):
    assume(any((k - 1) * d >= 15 for k, d in zip(window[1]["kernel_shape"], window[1]["dilations"])))
    check_rule(convolution.kernel_in_pieces, conv(data, *window))


@pytest.mark.parametrize("length", [3000, 9000])
def test_input_channels_in_groups(length):
    model = single("Conv", [1, 60, length], (4, 60, 7), (4,), pads=[15, 15], dilations=[5])
    assert ops_of(check_rule(convolution.conv_by_input_channels, model)).count("Add") == 1
    check_declines(convolution.conv_by_input_channels, single("Conv", [1, 60, 100], (4, 60, 7), dilations=[5]))
    check_declines(convolution.conv_by_input_channels, single("Conv", [1, 32, length], (4, 32, 7), dilations=[5]))


@given(st.sampled_from(TRANSPOSED), sliding_windows(), st.data())
def test_transposed(rule, window, data):
    sizes, attrs = window
    attrs["output_padding"] = [data.draw(st.integers(0, stride - 1)) for stride in attrs["strides"]]
    model = conv(data, [size + 4 for size in sizes], attrs, "ConvTranspose")
    assert "ConvTranspose" not in ops_of(check_rule(rule, model))


@pytest.mark.parametrize("rule", [window_attributes.explicit_transposed_pads, *TRANSPOSED])
@pytest.mark.parametrize(
    "attrs",
    [
        {"auto_pad": "SAME_UPPER"},
        {"auto_pad": "SAME_LOWER"},
        {"auto_pad": "VALID"},
        {"output_shape": [9, 8]},
        {"output_shape": [8, 7]},
        {"output_shape": [8, 7], "output_padding": [1, 1]},
    ],
)
def test_transposed_pads_that_are_implied(rule, attrs):
    check_rule(rule, single("ConvTranspose", [1, 2, 3, 3], (2, 2, 4, 3), strides=[2, 2], **attrs))


@given(sliding_windows(dilation=1, ranks=(1, 2, 3)), AUTO_PADS, st.data())
def test_auto_pads(window, mode, data):
    check_rule(window_attributes.explicit_pads, conv(data, window[0], window[1] | {"pads": None, "auto_pad": mode}))


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_line_as_row(op):
    check_rule(window_attributes.line_as_row, single(op, [2, 3, 9], (3, 3, 3), (3,), strides=[2], pads=[1, 2]))


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_computed_bias(op):
    assert "Add" in ops_of(check_rule(convolution.computed_bias_apart, single(op, [2, 3, 9], (3, 3, 3), [3])))
    check_declines(convolution.computed_bias_apart, single(op, [2, 3, 9], (3, 3, 3), (3,)))


@pytest.mark.parametrize("rule", [convolution.pad_after_pointwise, convolution.pad_before_convolution])
def test_pads_apart(rule):
    check_rule(rule, single("Conv", [2, 4, 5, 6], (6, 2, 1, 1), (6,), group=2, pads=[1, 0, 2, 3]))


@given(sliding_windows(ranks=(1, 2, 3), kernel=3))
def test_col2im(window):
    sizes, attrs = window
    if len(sizes) != 2:  # where ONNX Runtime misplaces the channels of a dilated block
        attrs["dilations"] = [1] * len(sizes)
    block, pads = attrs.pop("kernel_shape"), np.reshape(attrs["pads"], (2, -1)).sum(0)
    counts = (sizes + pads - (np.array(block) - 1) * attrs["dilations"] - 1) // attrs["strides"] + 1
    model = single("Col2Im", [2, 2 * np.prod(block), np.prod(counts)], np.array(sizes), np.array(block), **attrs)
    check_rule(convolution.col2im_as_transposed_convolution, model, opset=11)


def test_declines():
    plain = single("Conv", [1, 2, 8, 8], (2, 2, 3, 3), pads=[1] * 4, strides=[2, 2])
    for rule in ("stride_as_channels", "pad_after_pointwise", "pad_before_convolution", "kernel_in_pieces"):
        check_declines(getattr(convolution, rule), plain)
    check_declines(convolution.kernel_in_pieces, single("Conv", [1, 1, 4000], (1, 1, 3000)), "pieces")
    volume = single("ConvTranspose", [1, 1, 2, 2, 2], (1, 1, 2, 2, 2))
    check_declines(convolution.transposed_as_convolution, volume, "two spatial axes")


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("attrs", [{}, {"auto_pad": "SAME_UPPER", "strides": [2, 1]}])
def test_write_window(op, attrs):
    result = check_rule(window_attributes.write_window, single(op, [1, 2, 5, 6], (2, 2, 3, 2), **attrs))
    assert {"kernel_shape", "strides", "dilations"} <= {item.name for item in result.graph.node[0].attribute}
    check_declines(window_attributes.write_window, result)
