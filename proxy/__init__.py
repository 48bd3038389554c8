"""The node daemon. Its interface is the `kube-proxy-py` command; every module here is private."""

__version__ = "0.1.0"
