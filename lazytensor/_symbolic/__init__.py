"""Formulas in and out, and stencils. sympy is slow to import, so that waits for its first use."""
