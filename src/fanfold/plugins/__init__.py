"""Lets the user's Python functions serve as steps, expression functions, inputs and outputs in every dialect."""
