"""Every Service decision, made once and without I/O. Backends only render the result."""
