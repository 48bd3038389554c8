"""Reads the listening sockets that `ss -lntu` or `netstat -lntu` lists."""

import re

from proxy.net import Transport
from simulator.dumps.lines import Lines
from simulator.model.addresses import address_or_none
from simulator.network.fabric import Fabric

_HEADINGS = r"(Netid +State|State|Proto) +Recv-Q |Active Internet connections"
_SS = r"(?:(tcp|udp|sctp) +)?(LISTEN|UNCONN|ESTAB|TIME-WAIT) +\d+ +\d+ +(\S+):(\S+) "
_NETSTAT = r"(tcp|udp)6? +\d+ +\d+ +(\S+):(\S+) +\S+:(\S+)"
START = f"{_HEADINGS}|{_SS}|{_NETSTAT}"
_STATES = {"LISTEN": "tcp", "UNCONN": "udp"}


class SocketReader:
    def __init__(self, fabric: Fabric) -> None:
        self._sockets = fabric.sockets

    def read(self, line: str, lines: Lines) -> None:
        if row := re.match(_SS, line):
            if row[2] in _STATES:
                self._add(row[1] or _STATES[row[2]], row[3], row[4], lines)
        elif row := re.match(_NETSTAT, line):
            if row[4] == "*":
                self._add(row[1], row[2], row[3], lines)
        elif line.startswith("Netid"):
            # That column is there only if several protocols were asked for.
            for protocol in (Transport.TCP, Transport.UDP):
                self._sockets.setdefault(protocol, set())

    def _add(self, protocol: str, host: str, port: str, lines: Lines) -> None:
        host = re.sub(r"%[^\]]*|[\[\]]", "", host)
        address = address_or_none(host)
        if not re.fullmatch("[0-9]{1,5}", port) or not (address or host == "*"):
            raise lines.malformed("this socket has a name in place of a number; add the option -n")
        # Nothing tells whether a socket at :: takes IPv4 too, as most do.
        bound = None if address == bytes(16) else address
        self._sockets.setdefault(Transport[protocol.upper()], set()).add((bound, int(port)))
