"""Interprets the user's Python on tensors, so that its control flow and effects join the graph."""
