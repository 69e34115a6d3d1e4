"""Bytes to values and back: JSON, CSV, archives and compression."""
