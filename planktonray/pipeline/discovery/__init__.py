"""What needs no labels: groups, newcomers and look-alikes."""
