"""Implements the expression languages. Each has a parser, a lowering to the plan and a table of functions."""
