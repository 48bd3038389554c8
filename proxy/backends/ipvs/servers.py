"""Keeps virtual and real servers equal to what is on offer, letting TCP connections drain."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from msgspec.structs import replace

from proxy.backends.ipvs.offers import Moves, Offer
from proxy.kernel.ipvs.api import Change, Flags, Ipvs, Listener, RealServer, Verb, VirtualServer
from proxy.net import Family, Transport, family_of
from proxy.settings import IpvsSettings

# Without FALLBACK, these refuse every client whose hash leads to a draining server.
_SCHEDULER_FLAGS = {"mh": Flags.FALLBACK | Flags.SOURCE_PORT, "sh": Flags.FALLBACK}


def is_excluded(listener: Listener, settings: IpvsSettings) -> bool:
    return any(listener.address in cidr for cidr in settings.exclude_cidrs)


def virtual_servers(ipvs: Ipvs, family: Family) -> list[VirtualServer]:
    return [each for each in ipvs.virtual_servers() if family_of(each.listener.address) is family]


class Servers:
    def __init__(self, ipvs: Ipvs, family: Family, settings: IpvsSettings) -> None:
        self._ipvs = ipvs
        self._family = family
        self._settings = settings
        self._flags = _SCHEDULER_FLAGS.get(settings.scheduler, Flags.NONE)
        # Those at weight 0, which go once their connections have ended.
        self._draining: dict[Listener, list[RealServer]] = {}
        # Those whose address the kernel won't take. Each is tried again when its frontend changes.
        self._unusable: dict[Listener, set[RealServer]] = {}
        # Ours, though inside excludeCIDRs. After a failed sync, only this tells them from others'.
        self._claimed: set[Listener] = set()

    def claim(self, listeners: Iterable[Listener]) -> None:
        """These are ours to delete at the next `reconcile`, even inside excludeCIDRs."""
        self._claimed.update(listeners)

    def reconcile(self, offers: Mapping[Listener, Offer]) -> bool:
        """True if anything differed, but for a drain that has ended."""
        self._draining = {}
        changes = self.differences(offers)
        self._unusable = {each: known for each, known in self._unusable.items() if each in offers}
        made = self._apply(changes, offers)
        self._claimed.intersection_update(offers)
        return made > 0

    def differences(self, offers: Mapping[Listener, Offer]) -> list[Change]:
        """Read the kernel, and return what `reconcile` would write."""
        found = {each.listener: each for each in virtual_servers(self._ipvs, self._family)}
        changes = [
            Change(Verb.DELETE, server)
            for listener, server in found.items()
            if listener not in offers
            and (listener in self._claimed or not is_excluded(listener, self._settings))
        ]
        for listener, offer in offers.items():
            server = found.get(listener)
            real = self._ipvs.real_servers(listener) if server else ()
            changes += self._changes(listener, offer, server, real)
        return changes

    def refused_changes(self) -> set[Change]:
        """Those of `differences` that the kernel is known not to take."""
        return {Change(Verb.ADD, each) for each in self.unusable()}

    def unusable(self) -> list[RealServer]:
        return [each for known in self._unusable.values() for each in known]

    def update(self, moves: Moves) -> None:
        changes: list[Change] = []
        for listener, (old, new) in moves.items():
            server = self._virtual_server(listener, old) if old else None
            real = self._believed(listener, old) if old else []
            self._draining.pop(listener, None)
            if new:
                changes += self._changes(listener, new, server, real)
            elif server:
                changes.append(Change(Verb.DELETE, server))
        self._apply(changes, moves)
        self._claimed.difference_update(each for each, (_, new) in moves.items() if not new)

    def end_drains(self, listeners: Iterable[Listener] | None = None) -> None:
        """Delete the draining servers that have no connection left, by default everywhere."""
        changes = []
        for listener in list(self._draining if listeners is None else listeners):
            if draining := self._draining.pop(listener, None):
                connections = self._ipvs.real_servers(listener)
                changes += [Change(Verb.DELETE, s) for s in draining if connections.get(s) == 0]
                if busy := [server for server in draining if connections.get(server)]:
                    self._draining[listener] = busy
        if changes:
            self._ipvs.apply(changes)

    def is_intact(self, listener: Listener, offer: Offer) -> bool:
        wanted = set(self._believed(listener, offer))
        return (
            self._ipvs.virtual_server(listener) == self._virtual_server(listener, offer)
            and self._ipvs.real_servers(listener).keys() == wanted
        )

    def _believed(self, listener: Listener, offer: Offer) -> list[RealServer]:
        """What the kernel holds, if `offer` was the last to be written."""
        unusable = self._unusable.get(listener, ())
        serving = [server for server in _real_servers(listener, offer) if server not in unusable]
        return serving + self._draining.get(listener, [])

    def _apply(self, changes: list[Change], listeners: Collection[Listener]) -> int:
        """Returns how many of the changes were made."""
        unusable = self._ipvs.apply(changes) if changes else []
        for listener in listeners:
            self._unusable.pop(listener, None)
        for server in unusable:
            self._unusable.setdefault(server.listener, set()).add(server)
        # Counting only now, at weight 0, leaves no moment in which a connection could slip in.
        self.end_drains(listeners)
        return len(changes) - len(unusable)

    def _virtual_server(self, listener: Listener, offer: Offer) -> VirtualServer:
        return VirtualServer(
            listener, self._settings.scheduler, self._flags, offer.affinity_seconds
        )

    def _changes(
        self,
        listener: Listener,
        offer: Offer,
        found: VirtualServer | None,
        found_real: Iterable[RealServer],
    ) -> Iterator[Change]:
        """New servers come before old ones go, so that there is always one to choose."""
        if self._settings.exclude_cidrs and is_excluded(listener, self._settings):
            self._claimed.add(listener)
        if (wanted := self._virtual_server(listener, offer)) != found:
            yield Change(Verb.EDIT if found else Verb.ADD, wanted)
        others = {(server.address, server.port): server for server in found_real}
        for server in _real_servers(listener, offer):
            if (twin := others.pop((server.address, server.port), None)) != server:
                yield Change(Verb.EDIT if twin else Verb.ADD, server)
        for server in others.values():
            yield from self._retire(server)

    def _retire(self, server: RealServer) -> Iterator[Change]:
        # IPVS never sees a UDP or SCTP client leave, so one that keeps sending would never move.
        if server.listener.protocol is not Transport.TCP:
            yield Change(Verb.DELETE, server)
            return
        quiet = replace(server, weight=0)
        self._draining.setdefault(server.listener, []).append(quiet)
        if server.weight:
            yield Change(Verb.EDIT, quiet)


def _real_servers(listener: Listener, offer: Offer) -> list[RealServer]:
    return [RealServer(listener, endpoint.address, endpoint.port) for endpoint in offer.pool]
