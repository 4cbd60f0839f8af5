"""Read a vendor's log: its errors, and the nodes that they name."""
