"""Each scheduler as the odds that it gives a new connection, on servers that are equally busy.

A turn, a load or a hash is not known from the rules, so it is a random choice. The choice that a
hash makes is remembered.
"""

from typing import NamedTuple

from fakes.ipvs import Service
from proxy.kernel.ipvs.api import Flags, RealServer
from simulator.walk.packet import Packet

_EVEN = ("rr", "lc")
_WEIGHTED = ("wrr", "wlc", "sed", "nq", "twos")
_HEAVIEST = ("fo", "ovf")
_BY_SOURCE = ("sh", "mh")
_BY_DESTINATION = ("dh", "lblc", "lblcr")
SCHEDULERS = frozenset(_EVEN + _WEIGHTED + _HEAVIEST + _BY_SOURCE + _BY_DESTINATION)


class Choices(NamedTuple):
    servers: list[RealServer]
    odds: list[float]

    @classmethod
    def of(cls, service: Service) -> "Choices":
        scheduler, servers = service.settings.scheduler, list(service.servers.values())
        # These leave a server of weight 0 in their hash table, and refuse whoever lands on it.
        is_blind = scheduler == "dh" or (
            scheduler in _BY_SOURCE and Flags.FALLBACK not in service.settings.flags
        )
        if not is_blind:
            servers = [server for server in servers if server.weight]
        if scheduler in _HEAVIEST:
            top = max((server.weight for server in servers), default=0)
            servers = [server for server in servers if server.weight == top]
        weights = [1 if scheduler in _EVEN else server.weight or 1 for server in servers]
        total = sum(weights)
        return cls(servers, [weight / total for weight in weights])


def schedule(packet: Packet, service: Service, choices: Choices) -> RealServer | None:
    if not choices.servers:
        return None
    key = _hashed(packet, service)
    if key is not None and (socket := packet.branch.read(service.hashed, key)):
        server = service.servers[socket]
    else:
        server = choices.servers[packet.branch.choose_weighted(choices.odds)]
        if key is not None:
            packet.branch.write(service.hashed, key, (server.address, server.port))
    return server if server.weight else None


def _hashed(packet: Packet, service: Service) -> object:
    """What the scheduler's choice depends on alone, or None."""
    settings, header = service.settings, packet.header
    if settings.scheduler in _BY_SOURCE:
        return header[:2] if Flags.SOURCE_PORT in settings.flags else header.source
    return header.destination if settings.scheduler in (*_BY_DESTINATION, *_HEAVIEST) else None
