import pytest

from rkpatch.testing import check_rule, make_model
from rkpatch_ops import activations


@pytest.mark.parametrize(
    ("rule", "call"),
    [
        (activations.softsign, "Softsign"),
        (activations.mish, "Mish"),
        (activations.gelu, "Gelu"),
        (activations.gelu, 'Gelu<approximate="tanh">'),
    ],
)
def test_values(rule, call):
    check_rule(rule, make_model(f"(float[2,50] x) => (float[2,50] y) {{ y = {call}(x) }}", 20))
