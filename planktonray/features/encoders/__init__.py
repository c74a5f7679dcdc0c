"""One encoder for each recipe."""
