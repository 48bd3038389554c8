"""A packet's way through hooks, routes, conntrack and NAT. It knows netfilter, not Services."""
