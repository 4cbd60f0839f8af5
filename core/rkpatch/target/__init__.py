"""What a chip can run."""
