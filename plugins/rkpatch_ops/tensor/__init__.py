"""Rules for operators that copy or rearrange elements."""
