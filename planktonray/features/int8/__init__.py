"""A ViT's matrix products in 8-bit integers, which a CPU does twice as fast."""
