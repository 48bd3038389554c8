"""Test beds with real kernels and real API servers, and the tests that need them."""
