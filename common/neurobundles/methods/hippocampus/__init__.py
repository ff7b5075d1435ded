"""The ready hippocampus model: a cascade of two U-Nets."""
