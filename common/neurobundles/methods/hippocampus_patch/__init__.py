"""The hippocampus patch CNNs (Lai 2015)."""
