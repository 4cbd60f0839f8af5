"""The largest sizes that most NPUs support. Rules split larger work into parts of these sizes."""

LONG_AXIS = 8192  # what their size registers hold
WINDOW_ELEMENTS = 1216  # channels times the reach of a kernel, that a compiler does not divide
POOL_SIDE = 7  # the longest kernel and stride of a pool
