"""Model files: what they say about themselves, where they lie, and building their networks."""
