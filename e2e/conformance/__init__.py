"""Kubernetes' own sig-network specs, run against a proxy in the lab."""
