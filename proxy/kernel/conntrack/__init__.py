"""Connection tracking: listing flows, and deleting them."""
