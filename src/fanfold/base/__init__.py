"""What every package shares: places in a file, diagnostics, errors, located YAML and component declarations."""
