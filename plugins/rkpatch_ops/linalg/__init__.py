"""Rules for matrix products and linear transforms."""
