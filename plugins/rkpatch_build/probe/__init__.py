"""Measure which operators a compiler supports."""
