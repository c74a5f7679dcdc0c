"""The bank, its kinds of detector, thresholds and metrics: vectors in, scores out."""
