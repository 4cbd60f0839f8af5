"""Thousands of anchors, classes or samples, where an NPU's registers hold 8192."""
