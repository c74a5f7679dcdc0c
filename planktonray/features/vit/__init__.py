"""The vision transformer: its weights, its input and the pooling of its tokens."""
