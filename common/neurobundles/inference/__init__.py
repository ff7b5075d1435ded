"""Inferers, batches of cases, and the choice of device and precision."""
