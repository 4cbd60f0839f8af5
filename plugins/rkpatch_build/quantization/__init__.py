"""Measure the accuracy of a quantized model, and keep it accurate."""
