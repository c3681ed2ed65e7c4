"""Checks and times the CUDA back end on a GPU, with only what is already installed."""
