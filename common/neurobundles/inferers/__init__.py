"""Inferers that know where the brain is."""
