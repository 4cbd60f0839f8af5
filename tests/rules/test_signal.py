import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rkpatch.testing import check_declines, check_rule, make_model
from rkpatch_ops import signal


@given(st.integers(1, 20), st.integers(2, 16), st.integers(0, 30), st.booleans())
def test_stft(hop, length, surplus, onesided):
    frames, bins = surplus // hop + 1, length // 2 + 1 if onesided else length
    text = f"""(float[2,{length + surplus},1] x) => (float[2,{frames},{bins},2] y)
        {{ y = STFT<onesided={int(onesided)}>(x, hop, window) }}"""
    window = np.hamming(length)

    def expected(x):
        spectrum = np.fft.fft(np.lib.stride_tricks.sliding_window_view(x[..., 0], length, 1)[:, ::hop] * window)
        return np.stack([spectrum.real, spectrum.imag], -1)[:, :, :bins]

    check_rule(signal.stft_as_convolution, make_model(text, hop=hop, window=window), expected=expected)


def test_stft_needs_a_constant_window():
    text = "(float[1,8,1] x, float[4] window) => (float[1,3,3,2] y) { y = STFT(x, hop, window) }"
    check_declines(signal.stft_as_convolution, make_model(text, hop=2), "not a constant")
