"""The values that every part of the simulator shares: a cluster, a probe and its outcomes."""
