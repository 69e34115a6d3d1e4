"""Connects flows to files, HTTP, Kafka, SQL, caches and Python functions.

A source reads records, a sink writes items, and a call does one request for an item. Each is implemented once, for
every dialect.
"""
