"""The public functions. Every command calls one of them."""
