"""Mixed precision: choose the layers that stay in 16 bits."""
