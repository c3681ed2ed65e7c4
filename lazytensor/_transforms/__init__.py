"""From graph to graph: derivatives and batching, and the functions that apply them."""
