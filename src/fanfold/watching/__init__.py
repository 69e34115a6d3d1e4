"""Reports on a run while it goes: progress, metrics and traces."""
