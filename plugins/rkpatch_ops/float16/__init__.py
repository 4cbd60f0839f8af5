"""Passes that fit a model to float16: to its range, and to the whole numbers that it holds."""
