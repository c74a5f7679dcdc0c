"""The kinds of detector. Each has the two functions of `interface.Detector`."""
