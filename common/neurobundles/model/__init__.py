"""The model file and its metadata."""
