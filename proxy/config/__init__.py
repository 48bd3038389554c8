"""kube-proxy's flags and config file, read into validated values."""
