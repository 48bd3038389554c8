"""A cluster in motion: a kernel and a proxy on each node, and connections sent through them."""
