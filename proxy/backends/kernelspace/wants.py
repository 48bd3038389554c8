"""Turns a bid's addresses into the endpoints and the load balancer that HNS should hold."""

from collections.abc import Iterator

from proxy.backends.kernelspace.bids import HEALTH_CHECK, Bid, Bids
from proxy.backends.kernelspace.endpoints import Endpoints
from proxy.backends.kernelspace.site import PLUGIN_ENDPOINT
from proxy.kernel.hns.api import Balancer, Code, Endpoint, HnsError, Id, Listener
from proxy.net import Address, Family, format_address
from proxy.settings import WinkernelSettings


class Wants:
    """It only reads what is already known, and never calls HNS to change anything."""

    def __init__(self, bids: Bids, endpoints: Endpoints, settings: WinkernelSettings) -> None:
        self._bids = bids
        self._endpoints = endpoints
        self._settings = settings

    def source_vip(self) -> Address | None:
        """The address that an overlay's pods see masqueraded connections come from."""
        if not self._endpoints.site.network.is_overlay or self._bids.family is Family.IPV6:
            return None
        plugins = self._endpoints.named(PLUGIN_ENDPOINT)
        return self._settings.source_vip or next(
            iter(plugins[1].addresses if plugins else ()), None
        )

    def remote_endpoint(self, address: Address) -> Endpoint | None:
        site = self._endpoints.site
        if site.network.is_overlay and address in self._bids.cluster_ips:
            return site.anchor(address)
        return site.remote_endpoint(address) if self._bids.is_elsewhere(address) else None

    def balancer(self, listener: Listener) -> tuple[Balancer | None, list[str]]:
        """Over the endpoints that exist, with a sentence for each that doesn't."""
        bid = self._bids.current.get(listener)
        if bid is None:
            return None, []
        members = list(self._members(bid))
        lacks = [f"HNS has no {what}" for endpoint_id, what in members if not endpoint_id]
        ids = frozenset(endpoint_id for endpoint_id, _ in members if endpoint_id)
        if not ids:
            return None, lacks
        vips = (listener.address,) if listener.address else ()
        is_ipv6 = listener.family is Family.IPV6
        source = self._source_for(bid)
        return Balancer(ids, vips, (bid.mapping,), source, bid.is_dsr, is_ipv6), lacks

    def _members(self, bid: Bid) -> Iterator[tuple[Id | None, str]]:
        if bid.kind == HEALTH_CHECK:
            name = self._settings.root_endpoint_name
            root = self._endpoints.named(name)
            yield root[0] if root else None, f"endpoint named {name!r} to answer health checks"
        for each in bid.pool:
            wanted = None if each.is_local else self.remote_endpoint(each.address)
            found = (
                self._endpoints.serving(wanted) if wanted else self._endpoints.local(each.address)
            )
            place = "local" if each.is_local else "remote"
            yield found, "" if found else f"{place} endpoint for {format_address(each.address)}"

    def _source_for(self, bid: Bid) -> Address | None:
        site = self._endpoints.site
        if not site.network.is_overlay:
            return None
        if any(not each.is_local and site.is_beyond_overlay(each.address) for each in bid.pool):
            return site.node_ip
        if source_vip := self.source_vip():
            return source_vip
        raise HnsError(Code.FAILED, f"the overlay {site.network.name} needs an IPv4 source VIP")
