"""Outputs whose channels cannot share one scale, such as boxes and scores."""
