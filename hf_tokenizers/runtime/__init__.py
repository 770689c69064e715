"""The code that is copied into built repos. It is flat and imports nothing else of ours."""
