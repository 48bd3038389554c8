"""A cluster in network namespaces: a real API server, real proxies and real sockets."""
