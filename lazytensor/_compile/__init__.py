"""From tensors and Python functions to executables, and from arrays to their results."""
