"""Passes over the plan, then Python source with a line map. There is no interpreter beside it."""
