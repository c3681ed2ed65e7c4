"""Pure values: the node, the primitives that build it, and the passes from graph to graph."""
