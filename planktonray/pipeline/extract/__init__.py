"""Plans, shards, the worker and the commit."""
