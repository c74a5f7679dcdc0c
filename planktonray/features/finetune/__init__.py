"""Fine-tuning a backbone on labelled images."""
