"""Runs a command on Debian's kernel under QEMU, for hosts whose own lacks IPVS, dummy or SCTP."""
