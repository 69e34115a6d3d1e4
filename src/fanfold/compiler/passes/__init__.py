"""Rewrites of the plan, one to a file. `compiler.program` lists their order."""
