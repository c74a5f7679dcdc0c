"""Train, tune, retrain, evaluate and sweep."""
