"""Threaded, vectorised C for the host."""
