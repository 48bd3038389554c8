"""The kernel API, as protocols over frozen values, and its real implementations."""
