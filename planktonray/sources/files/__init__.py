"""Image files, and what their folders say."""
