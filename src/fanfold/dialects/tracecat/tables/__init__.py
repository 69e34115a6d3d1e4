"""The tables of `core.table.*`, which outlive runs. `actions/tables.py` declares the actions."""
