"""Cut a long axis into tiles once, and keep it so from layer to layer."""
