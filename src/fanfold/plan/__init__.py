"""The plan is the intermediate form of a flow: a tree of frozen nodes for its steps and expressions.

Each dialect translates ("lowers") its YAML to a plan, and the compiler turns the plan into Python. Nothing here does
I/O.
"""
