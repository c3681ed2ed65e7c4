"""The reference back end: the unoptimised graph, printed as NumPy source and executed."""
