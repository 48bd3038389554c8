"""Turns the names that people use into addresses, and addresses back into their owners."""
