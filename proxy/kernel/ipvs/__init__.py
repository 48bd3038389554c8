"""IPVS: virtual servers and their real servers."""
