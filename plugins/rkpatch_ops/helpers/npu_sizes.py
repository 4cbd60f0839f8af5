"""The largest sizes that most NPUs support. Rules split larger work into parts of these sizes."""

LONG_AXIS = 8192  # what their size registers hold
POOL_SIDE = 7  # the longest kernel and stride of a pool
