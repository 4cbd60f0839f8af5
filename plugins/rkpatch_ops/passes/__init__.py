"""Passes, which work on the whole graph."""
