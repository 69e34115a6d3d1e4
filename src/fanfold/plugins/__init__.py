"""The user's own Python as steps, expression functions, inputs and outputs. Each dialect adds only its spelling."""
