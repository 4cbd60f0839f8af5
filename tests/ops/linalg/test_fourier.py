import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st

from graphs.calls import call, check_by_reference, normal
from rkpatch.testing import check_declines, check_rule, make_model
from rkpatch_ops.linalg import fourier


@given(st.integers(1, 20), st.integers(2, 16), st.integers(0, 30), st.booleans())
def test_stft(hop, length, surplus, onesided):
    frames, bins = surplus // hop + 1, length // 2 + 1 if onesided else length
    text = f"""(float[2,{length + surplus},1] x) => (float[2,{frames},{bins},2] y)
        {{ y = STFT<onesided={int(onesided)}>(x, hop, window) }}"""
    window = np.hamming(length)

    def expected(x):
        spectrum = np.fft.fft(np.lib.stride_tricks.sliding_window_view(x[..., 0], length, 1)[:, ::hop] * window)
        return np.stack([spectrum.real, spectrum.imag], -1)[:, :, :bins]

    check_rule(fourier.stft_as_convolution, make_model(text, hop=hop, window=window), expected=expected)


@given(st.integers(1, 2), st.sampled_from(["none", "constant", "computed"]), st.integers(1, 9))
def test_stft_of_other_signals_and_windows(parts, window, hop):
    tensors = {"x": normal(2, 20, parts), "hop": hop, "window": None if window == "none" else np.hamming(6), "n": 6}
    model, inputs = call("STFT", 17, tensors, {"hop", "n", "window" if window == "constant" else ""}, onesided=0)

    def expected(x, **_):
        frames = np.lib.stride_tricks.sliding_window_view(x @ np.array([1, 1j])[:parts], 6, 1)[:, ::hop]
        spectrum = np.fft.fft(frames * (1 if window == "none" else np.hamming(6)))
        return np.stack([spectrum.real, spectrum.imag], -1)

    check_rule(fourier.stft_as_convolution, model, inputs=inputs, expected=expected, opset=11)


def test_stft_of_a_signal_with_two_axes():
    text = "(float[2,20] x) => (float[2,4,5,2] y) { y = STFT(x, hop, window) }"
    check_rule(fourier.stft_as_convolution, make_model(text, hop=4, window=np.hamming(8)))


def test_stft_needs_a_constant_hop():
    text = "(float[1,8,1] x, int64 hop) => (float[1,a,3,2] y) { y = STFT(x, hop, window) }"
    check_declines(fourier.stft_as_convolution, make_model(text, window=(4,)), "not a constant")


@given(st.sampled_from([17, 20]), st.sampled_from([1, 2, -2]), st.sampled_from([None, 3, 8]), st.data())
def test_dft(opset, axis, length, data):
    parts, inverse, onesided = data.draw(st.sampled_from([(1, 0, 0), (1, 0, 1), (2, 0, 0), (2, 1, 0), (2, 1, 1)]))
    assume(not (inverse and onesided and length == 3))
    tensors = {"x": normal(2, 5, 4, parts), "n": length, "axis": axis if opset == 20 else None}
    attributes = {"axis": axis if opset == 17 else None, "inverse": inverse, "onesided": onesided}
    check_by_reference(fourier.dft_as_matmul, *call("DFT", opset, tensors, {"n", "axis"}, **attributes), 11)


def test_a_long_dft_is_declined():
    check_declines(fourier.dft_as_matmul, "(float[1,8192,1] x) => (float[1,8192,2] y) { y = DFT(x) }", "its basis")
