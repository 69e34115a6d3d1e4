"""What generated code runs on: windows, gathers, limits, deadlines and acknowledgement."""
