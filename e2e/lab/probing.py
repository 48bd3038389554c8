"""Sends probes with real sockets, and tells how each ended."""

import errno
import itertools
import socket
import struct
import time
from collections.abc import Iterable
from contextlib import ExitStack, closing
from weakref import WeakValueDictionary

from e2e.lab.echo import open_socket
from e2e.lab.hosts import PROBE_PORTS
from e2e.lab.network import Network
from e2e.lab.waiting import scaled
from proxy.net import Family, Transport, family_of, format_address
from simulator.model.outcome import Outcome, Probe, Verdict

# Packets cross the lab within the sender's system call, so a short silence is a drop.
PATIENCE = 0.2
_AT_ONCE = 500
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
_VERDICTS = {
    errno.ECONNREFUSED: Verdict.REJECTED,
    errno.ECONNRESET: Verdict.REJECTED,
    errno.ENETUNREACH: Verdict.UNREACHABLE,
    errno.EHOSTUNREACH: Verdict.UNREACHABLE,
    errno.EADDRNOTAVAIL: Verdict.UNREACHABLE,
    errno.EINVAL: Verdict.UNREACHABLE,  # a loopback source can't be routed out
}
# In turn, since a port picked at random may meet an earlier probe's conntrack entry.
_source_ports = itertools.cycle(PROBE_PORTS)
# A long stream comes round to these again, and could not connect from them.
_open_flows: WeakValueDictionary[int, "Flow"] = WeakValueDictionary()


class Flow:
    """One socket. Keep it open to ask again on the same connection, or the same UDP flow."""

    def __init__(self, network: Network, probe: Probe) -> None:
        self._network = network
        self._probe = probe
        host = network.host_of(probe.sender)
        network.serve_if_pod(probe.address, probe.port, probe.protocol)
        self.socket = open_socket(host, family_of(probe.address), probe.protocol)
        self._opened = False
        self._must_ask = False
        self._error = 0
        self._configure()
        self._key = (probe.protocol, self._bind(), probe.address, probe.port)

    def ask(self, patience: float = PATIENCE) -> Outcome:
        return _ask_all(self._network, [self], patience)[0]

    def close(self) -> None:
        self.socket.close()

    def __enter__(self) -> "Flow":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def send(self) -> None:
        self._network.router.take_stray(self._key)
        self._error = 0
        try:
            if not self._opened:
                self._opened = True
                self._must_ask = self._probe.protocol is Transport.SCTP
                self.socket.connect((format_address(self._probe.address), self._probe.port))
                if self._probe.protocol is not Transport.UDP:
                    return
            self.socket.send(b"?")
        except OSError as error:
            self._error = error.errno or 0

    def ask_if_established(self) -> None:
        """An SCTP server doesn't speak first, and can't be asked until the handshake has ended."""
        if self._must_ask and _has_peer(self.socket):
            self._must_ask = False
            self.send()

    def result(self) -> Outcome | None:
        # ICMP that arrives during connect() wakes nobody: only SO_ERROR shows it.
        for error in (self._error, self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)):
            if error in _VERDICTS:
                return _ending(_VERDICTS[error])
        try:
            answers = self.socket.recv(65536).decode().splitlines()
        except OSError as error:
            if error.errno in _VERDICTS:
                return _ending(_VERDICTS[error.errno])
            strayed = self._network.router.take_stray(self._key)
            return _ending(Verdict.UNREACHABLE) if strayed else None
        return self._delivery(answers[-1]) if answers else _ending(Verdict.REJECTED)

    def _delivery(self, answer: str) -> Outcome:
        destination, source = answer.split()
        return Outcome(
            verdict=Verdict.DELIVERED,
            probability=1,
            destination=destination,
            source=source,
            masqueraded=source != self.socket.getsockname()[0],
        )

    def _configure(self) -> None:
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        via = self._probe.sender.via
        if via and not self._network.is_node_address(self._probe.address):
            traffic_class = self._network.router.dscp[via] << 2
            if family_of(self._probe.address) is Family.IPV4:
                self.socket.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, traffic_class)
            else:
                self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_TCLASS, traffic_class)

    def _bind(self) -> int:
        sender = self._probe.sender
        port = sender.port or _free_port()
        _open_flows[port] = self
        self.socket.bind((format_address(sender.address) if sender.address else "", port))
        return port


def send_all(
    network: Network, probes: Iterable[Probe], patience: float = PATIENCE
) -> list[Outcome]:
    """Send each on a new socket, many at a time. The outcomes come in the same order."""
    outcomes: list[Outcome] = []
    waiting = iter(probes)
    while batch := list(itertools.islice(waiting, _AT_ONCE)):
        with ExitStack() as stack:
            flows = [stack.enter_context(closing(Flow(network, probe))) for probe in batch]
            outcomes += _ask_all(network, flows, patience)
    return outcomes


def _ask_all(network: Network, flows: list[Flow], patience: float) -> list[Outcome]:
    for flow in flows:
        flow.send()
    started = time.monotonic()
    outcomes: dict[Flow, Outcome] = {}
    while pending := [flow for flow in flows if flow not in outcomes]:
        waited = time.monotonic() - started
        for flow in pending:
            flow.ask_if_established()
        network.echo.answer_waiting()
        for flow in pending:
            if outcome := flow.result():
                outcomes[flow] = outcome
            elif waited > scaled(patience):
                outcomes[flow] = _ending(Verdict.DROPPED)
        if len(outcomes) < len(flows):
            time.sleep(min(max(waited, 0.0005), 0.05))
    return [outcomes[flow] for flow in flows]


def _free_port() -> int:
    for port in itertools.islice(_source_ports, len(PROBE_PORTS)):
        if (holder := _open_flows.get(port)) is None or holder.socket.fileno() < 0:
            return port
    raise OSError(errno.EADDRINUSE, "open flows hold every source port")


def _has_peer(client: socket.socket) -> bool:
    try:
        client.getpeername()
    except OSError:
        return False
    return True


def _ending(verdict: Verdict) -> Outcome:
    return Outcome(verdict=verdict, probability=1)
