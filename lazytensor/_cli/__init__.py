"""The commands of `python -m lazytensor`."""
