"""Loading plugins and calling their hooks. This layer knows no hook by name but `rkpatch_addhooks`."""
