"""A generated archive in the real raw format."""
