"""Applying a bank, and adjusting its classes to each day."""
