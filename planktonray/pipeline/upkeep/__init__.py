"""Looking after a store: merging, removing and repairing."""
