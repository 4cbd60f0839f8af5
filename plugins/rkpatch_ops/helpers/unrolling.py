"""How many time steps a rule may unroll."""

from __future__ import annotations

from rkpatch import require

MAX_STEPS = 512
MAX_STEPS_IN_ALL = 8192


def check_steps(steps: int) -> None:
    require(steps > 0, "the sequence is empty")
    require(steps <= MAX_STEPS, f"it would be unrolled into {steps} steps, and the limit is {MAX_STEPS}")
