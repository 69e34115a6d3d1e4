"""A job is a flow run from its input to its output, as `fanfold run` does it."""
