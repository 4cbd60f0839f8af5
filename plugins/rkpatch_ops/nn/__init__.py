"""Rules for convolutions, pools, normalizations and the other layers of a network."""
