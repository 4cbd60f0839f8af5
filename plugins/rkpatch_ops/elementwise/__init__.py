"""Rules for operators that work element by element."""
