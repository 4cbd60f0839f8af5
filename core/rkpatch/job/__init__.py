"""One model on its way to one target, and the report on it."""
