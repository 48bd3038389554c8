"""The kernel API in memory: atomic, stateful, and refusing what Linux refuses. Private."""
