"""Holds what every package needs: source locations, diagnostics, errors, YAML and component declarations."""
