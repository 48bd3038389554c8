"""Connection tracking: its limits and timeouts, and clearing stale flows."""
