"""NumPy's functions, written as primitives."""
