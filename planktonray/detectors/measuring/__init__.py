"""Measuring banks: on held-out labels, and on an audit of the archive."""
