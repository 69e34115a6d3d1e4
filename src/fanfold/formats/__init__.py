"""Converts between bytes and values: JSON, CSV, archives and compression."""
