"""Syntax to plan. `document` is the way in; `data`, `calls` and `control` each register some kinds of node."""
