"""Holds the tools that check, explain, dry-run and test a flow. Each is imported only when it is used."""
