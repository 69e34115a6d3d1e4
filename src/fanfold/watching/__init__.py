"""What a run shows of itself while it goes: readings, metrics and traces."""
