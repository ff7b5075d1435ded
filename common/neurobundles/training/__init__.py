"""Splits, the data check, run folders, schedules and history."""
