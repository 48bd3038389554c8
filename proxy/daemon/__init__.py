"""The running proxy: the sync loop, and the wiring that joins it to the cluster and the host."""
