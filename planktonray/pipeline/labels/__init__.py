"""Resolving, importing and sampling labels."""
