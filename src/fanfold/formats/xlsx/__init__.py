"""Reads workbooks with python-calamine, and writes them with XlsxWriter."""
