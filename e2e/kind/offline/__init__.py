"""A Docker host in a VM, made from packages, for a machine with no engine and no registry."""
