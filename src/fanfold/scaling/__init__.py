"""The same flow on every core of a machine, or on many machines."""
