import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rkpatch.testing import check_rule
from rkpatch_ops.linalg.einsum import einsum
from support import dims

SIZES = {"a": 2, "b": 3, "c": 1, "d": 4, "E": 2}


def check(equation, shapes):
    def expected(**operands):
        return np.einsum(equation, *operands.values())

    result = np.einsum(equation, *map(np.ones, shapes)).shape
    inputs = ", ".join(f"float{dims(shape)} x{index}" for index, shape in enumerate(shapes))
    names = ", ".join(f"x{index}" for index in range(len(shapes)))
    text = f'({inputs}) => (float{dims(result)} y) {{ y = Einsum<equation="{equation}">({names}) }}'
    check_rule(einsum, text, expected=expected)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("...ii -> ...i", [(3, 2, 2)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("ba", [(2, 3)]),
        ("i,i", [(3,), (3,)]),
    ],
)
def test_special_forms(equation, shapes):
    check(equation, shapes)


@given(st.lists(st.text("".join(SIZES), min_size=1, max_size=4), min_size=1, max_size=3), st.data())
def test_random_equations(terms, data):
    labels = data.draw(st.permutations(sorted(set("".join(terms)))))
    result = "".join(labels[: data.draw(st.integers(0, len(labels)))])
    check(f"{','.join(terms)}->{result}", [[SIZES[label] for label in term] for term in terms])
