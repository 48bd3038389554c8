"""Where upstream sends a connection elsewhere than we do, as compatibility.md lists it."""

from proxy.net import family_of, is_loopback
from simulator.model.outcome import Verdict
from simulator.verify.oracle.catalog import Kind
from simulator.verify.oracle.endpoints import any_usable, cluster_pool, local_pool
from simulator.verify.oracle.predict import Ending, Oracle


class _Iptables(Oracle):
    def predict(self, probe, pinned=None):
        arrival = self._arrival(probe)
        frontend = self.catalog.at(probe.address, probe.protocol, probe.port)
        is_external = frontend and frontend.kind is not Kind.CLUSTER_IP
        if is_external and not any_usable(frontend.offer.endpoints):
            # Its rejection ignores source ranges, and the node's own packets never meet it.
            return {Ending(Verdict.UNREACHABLE if arrival.is_from_node else Verdict.REJECTED): 1.0}
        if not frontend and self._is_starved_elsewhere(probe, arrival.node):
            return {Ending(Verdict.DROPPED): 1.0}
        return super().predict(probe, pinned)

    def _is_starved_elsewhere(self, probe, node):
        """A Local NodePort without a local endpoint, on an address that serves no NodePort."""
        frontend = self.catalog.node_port(family_of(probe.address), probe.protocol, probe.port)
        return (
            frontend is not None
            and frontend.is_local
            and (is_loopback(probe.address) or probe.address in self._sites.node_by_address)
            and not self._serves_node_ports(probe.address, node)
            and any_usable(frontend.offer.endpoints)
            and not local_pool(frontend.offer.endpoints, node.name)
        )


class _Ipvs(Oracle):
    def predict(self, probe, pinned=None):
        endings = super().predict(probe, pinned)
        frontend = self.catalog.at(probe.address, probe.protocol, probe.port)
        if frontend and frontend.kind is Kind.CLUSTER_IP and frontend.is_local:
            spec, node = frontend.offer.service.spec, self._arrival(probe).node
            # With no frontend that could use other nodes' endpoints, it has none to fall back on.
            is_internal = spec.type == "ClusterIP" and not self._has_external_ip(frontend.offer)
            if is_internal and not local_pool(frontend.offer.endpoints, node.name):
                return {Ending(Verdict.REJECTED): 1.0}
        return endings

    def _has_external_ip(self, offer):
        return any(
            each.offer is offer and each.kind is Kind.EXTERNAL_IP for each in self.catalog.frontends
        )

    def _route(self, frontend, arrival):
        pool, masquerades = super()._route(frontend, arrival)
        if not frontend.is_local:
            return pool, masquerades
        everywhere = cluster_pool(frontend.offer.endpoints, arrival.node, self._settings.node_hints)
        return pool or everywhere, masquerades and frontend.kind is Kind.CLUSTER_IP

    def _delivery(self, endpoint, arrival, masquerades):
        is_here = endpoint in local_pool([endpoint], arrival.node.name)
        if not masquerades and not is_here and self._is_bound(arrival.source):
            # The node sent from the Service's address, so the reply never comes back to it.
            return Ending(Verdict.DROPPED)
        return super()._delivery(endpoint, arrival, masquerades)


class UpstreamDifferences:
    def __init__(self, cluster, settings):
        upstream = {"iptables": _Iptables, "ipvs": _Ipvs}.get(settings.mode, Oracle)
        self._ours, self._upstream = Oracle(cluster, settings), upstream(cluster, settings)

    def endings(self, probe):
        """Upstream's, or None if they are the same as ours."""
        endings = self._upstream.predict(probe)
        return None if endings == self._ours.predict(probe) else endings
