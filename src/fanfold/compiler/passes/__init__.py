"""Each module here is one rewrite of the plan. `compiler.program` lists their order."""
