"""Implements what the expression languages have in common. Each binds its own names and rules to these."""
