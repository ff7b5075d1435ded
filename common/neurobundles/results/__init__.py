"""Metrics, tables, pictures and the report."""
