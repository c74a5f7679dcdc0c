"""What the sources hold, against what the store holds."""
