"""Whether a rewrite, or the whole patched model, still computes the same values."""
