"""What can be proved of a tensor's values, without running the model."""
