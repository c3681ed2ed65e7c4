"""The back ends: each takes a Graph and gives an Executable."""
