"""Recipes: images in, vectors out."""
