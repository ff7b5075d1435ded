"""Training batches, drawn on the training device."""
