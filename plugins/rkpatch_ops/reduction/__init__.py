"""Rules for operators that combine the elements along an axis."""
