"""Windows' Host Networking Service (HNS)."""
