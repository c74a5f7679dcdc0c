"""Comparing images with each other, which needs no labels: a metric, groups, and an index for search."""
