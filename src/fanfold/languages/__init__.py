"""The expression languages: each has a grammar, a lowering to the plan and a table of functions."""
