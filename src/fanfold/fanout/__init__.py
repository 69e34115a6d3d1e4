"""The Python API that needs no flow file: `fanfold.read` and its flows, and `fanfold.map`."""
