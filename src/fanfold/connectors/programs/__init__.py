"""Calls to other programs, which run as child processes and never through a shell."""
