"""Reads and writes Parquet with pyarrow, which only the modules of this package import."""
