"""Changes that make a model lose less to rounding. Each is kept only if it measures better."""
