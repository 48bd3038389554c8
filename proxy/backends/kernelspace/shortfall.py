"""What HNS lacks or has refused, and what that costs each Service."""

from collections.abc import Iterator

from proxy.backends.kernelspace.balancers import Balancers
from proxy.backends.kernelspace.bids import HEALTH_CHECK, LOAD_BALANCER, NODE_PORT, Bid, Bids
from proxy.cluster.objects import Key
from proxy.kernel.hns.api import Listener
from proxy.net import Address, format_address
from proxy.plan.problems import HNS_REFUSED, RULES_REFUSED, Problem


class Shortfall:
    def __init__(self, bids: Bids, balancers: Balancers) -> None:
        self.refused: dict[Listener | Address, str] = {}
        self.lacks: dict[Listener, list[str]] = {}
        self._bids = bids
        self._balancers = balancers

    def problems(self) -> Iterator[Problem]:
        for listener, lacks in self.lacks.items():
            service = self._bids.current[listener].service
            yield from (Problem("Service", service, "endpoints", each) for each in lacks)
        refusals = list(self._refusals())
        harmed = {bid.service for bid, _ in refusals if bid.kind != HEALTH_CHECK}
        unserved = set(filter(self._has_no_balancer, harmed))
        for bid, message in refusals:
            event = RULES_REFUSED if bid.service in unserved else HNS_REFUSED
            yield Problem("Service", bid.service, "spec", message, event)

    def unreached(self) -> Iterator[tuple[Key, Address]]:
        for key in {each.key for each in self.problems()}:
            wanted = [
                (listener, each.address)
                for listener, bid in self._entrances(key).items()
                for each in bid.pool
                if each.is_local
            ]
            reached = {each[1] for each in wanted if self._balancers.sends_to(*each)}
            yield from ((key, address) for _, address in wanted if address not in reached)

    def _entrances(self, key: Key) -> dict[Listener, Bid]:
        """A cloud's load balancer sends to its own IPs or, if nodes serve none, to NodePorts."""
        frontends = self._bids.frontends_of(key)
        has_ips = any(bid.kind == LOAD_BALANCER for bid in frontends.values())
        kind = LOAD_BALANCER if has_ips else NODE_PORT
        return {listener: bid for listener, bid in frontends.items() if bid.kind == kind}

    def _has_no_balancer(self, key: Key) -> bool:
        return not any(each in self._balancers.listeners for each in self._bids.frontends_of(key))

    def _refusals(self) -> Iterator[tuple[Bid, str]]:
        for subject, error in self.refused.items():
            if isinstance(subject, Listener):
                what, users = f"the load balancer for {subject}", [subject]
            else:
                what = f"the endpoint {format_address(subject)}"
                users = list(self._bids.users_of(subject))
            for bid in filter(None, map(self._bids.current.get, users)):
                yield bid, f"HNS refused {what}: {error}"
