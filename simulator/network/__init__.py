"""The network that a packet crosses: interfaces, routes, listeners and the links between nodes."""
