"""Installed as `sitecustomize` under Wine 8, which refuses the keep-alive timers of Windows 10."""

import socket

for _name in ("TCP_KEEPIDLE", "TCP_KEEPINTVL", "TCP_KEEPCNT"):
    vars(socket).pop(_name, None)
