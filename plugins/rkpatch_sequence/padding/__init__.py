"""Rewrite a graph with open sizes as a static one on padded tensors. Start with `padder.py`."""
