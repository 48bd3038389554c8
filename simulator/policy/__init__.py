"""NetworkPolicy: what a network plugin would do with a connection. Nothing here enforces it."""
