"""What generated code runs on: the driver, items' outcomes, state, worker pools, limits and deadlines."""
