"""Tables as people save them, and each kind that we read."""
