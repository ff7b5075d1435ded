"""The data check, the run's folder and the training loop's handlers."""
