"""Preprocessing, postprocessing and augmentation."""
