"""Turns a plan into Python functions.

Passes first rewrite the plan. Emitters then write Python source, with a map from its lines back to the flow's file.
Every flow runs this way: there is no interpreter.
"""
