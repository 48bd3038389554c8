"""Settles which Service gets an address and port that several ask for."""

from msgspec import Struct

from proxy.cluster.objects import Key
from proxy.plan.model import FrontendKind
from proxy.plan.services import Listener, Request

_PRECEDENCE = {kind: rank for rank, kind in enumerate(FrontendKind)}


class Claim(Struct, frozen=True, order=True, gc=False):
    """The least claim wins. Nothing in it depends on the node or on the order of events."""

    precedence: int
    created: str
    service: Key
    port_name: str


class Claims:
    def __init__(self) -> None:
        self._by_listener: dict[Listener, tuple[Claim, ...]] = {}

    def replace(self, old: Request | None, new: Request | None) -> set[Key]:
        """Swap one Service's claims, and return the others that win or lose by it."""
        winners_before: dict[Listener, Claim] = {}
        for listener, claim in _claims(old):
            claims = self._by_listener.pop(listener)
            if rest := tuple([other for other in claims if other != claim]):
                winners_before.setdefault(listener, claims[0])
                self._by_listener[listener] = rest
        for listener, claim in _claims(new):
            if claims := self._by_listener.get(listener, ()):
                winners_before.setdefault(listener, claims[0])
            self._by_listener[listener] = tuple(sorted([*claims, claim])) if claims else (claim,)
        return self._upset(winners_before) if winners_before else set()

    def winner(self, listener: Listener) -> Claim:
        return self._by_listener[listener][0]

    def _upset(self, winners_before: dict[Listener, Claim]) -> set[Key]:
        return {
            claim.service
            for listener, before in winners_before.items()
            if (claims := self._by_listener.get(listener, ())) and claims[0] != before
            for claim in claims
        }


def _claims(request: Request | None) -> list[tuple[Listener, Claim]]:
    if request is None:
        return []
    return [
        (listener, Claim(_PRECEDENCE[kind], request.created, request.key, port.name))
        for port in request.ports
        for listener, kind in port.listeners.items()
    ]
