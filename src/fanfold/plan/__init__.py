"""The plan: frozen nodes for steps and expressions, with no I/O. Dialects build it and the compiler reads it."""
