"""Buffers that gather messages across records into batches: by windows of time, or by a key."""
