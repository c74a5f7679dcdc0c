"""The alerts stage, the day summaries that it reads and the evidence that it keeps."""
