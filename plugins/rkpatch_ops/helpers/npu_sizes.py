"""Sizes that most NPUs take, which rules cut their work down to."""

LONG_AXIS = 8192  # what their size registers hold
POOL_SIDE = 7  # the longest kernel and stride of a pool
