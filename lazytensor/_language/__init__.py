"""Tensors, the traces that they belong to, and the rules that every operation follows."""
