"""A real node's rules, addresses and routes, in place of those that the simulator would make."""
