"""The kinds of mask that a random network may take as an input."""

from typing import NamedTuple

import numpy as np

LOWEST = float(np.finfo(np.float32).min)


class Mask(NamedTuple):
    visible: float
    hidden: float
    dtype: type = np.float32
    hides_whole_rows: bool = True

    def of(self, is_visible):
        return np.where(is_visible, self.visible, self.hidden).astype(self.dtype)


ADDITIVE = {
    "minus_infinity": Mask(0, -np.inf),
    "lowest_float": Mask(0, LOWEST),
    "minus_10000": Mask(0, -10_000),
    "unguarded_infinity": Mask(0, -np.inf, hides_whole_rows=False),  # a whole row would be NaN in the original
}
FLAGS = {"bool_flags": Mask(1, 0, np.bool_), "int_flags": Mask(1, 0, np.int64), "float_flags": Mask(1, 0)}
MASKS = ADDITIVE | FLAGS


def mask_of(input_name):
    """The kind of mask that an input is, or None."""
    return MASKS.get(input_name.partition(".")[0])
