"""Rules that belong to no one family of operators."""
