"""`python -m proxy` is `kube-proxy-py`."""

from proxy.main import main

main()
