"""Reading chat files, and encoding them into training data."""
