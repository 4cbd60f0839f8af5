import pytest

from rkpatch.testing import check_rule, make_model
from rkpatch_ops import normalization


@pytest.mark.parametrize(("axis", "scale"), [(-1, (4,)), (1, (3, 4))])
def test_rms_normalization(axis, scale):
    text = f"(float[2,3,4] x) => (float[2,3,4] y) {{ y = RMSNormalization<axis={axis}, epsilon=0.1>(x, g) }}"
    check_rule(normalization.rms_normalization, make_model(text, 23, g=scale))
