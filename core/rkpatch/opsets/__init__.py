"""Operator versions, conversion between them, and shape inference."""
