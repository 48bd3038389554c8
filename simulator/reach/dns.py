"""Whether policy lets a pod ask DNS, without which no name leads anywhere."""

from collections.abc import Iterable

from proxy.net import Address, Transport
from simulator.model.addresses import addresses_in
from simulator.model.pods import Pod
from simulator.policy.dns import DNS_PORT, Query, assumed_query, protocol_of_queries, query_of
from simulator.policy.plugin import Judgement
from simulator.reach.surveyor import Surveyor
from simulator.reach.targets import Target, sockets_of
from simulator.resolve.dns import DNS_SERVICES


class Queries:
    def __init__(self, surveyor: Surveyor, targets: list[Target]) -> None:
        self._surveyor = surveyor
        self._services = {
            each.protocol: each
            for each in targets
            if each.key in DNS_SERVICES and each.port == DNS_PORT and sockets_of(each)
        }

    def by(self, pod: Pod) -> Query:
        plugin = self._surveyor.plugin
        if plugin is None or pod.host_network:
            return Query()
        protocol = protocol_of_queries(pod)
        service = self._services.get(protocol)
        if pod.dns.policy == "None":
            servers = addresses_in(pod.dns.nameservers)
            judgements = [each for ip in servers for each in self._asking(pod, ip, protocol)]
        elif service and pod.dns.policy != "Default":
            judgements = list(self._surveyor.judgements(pod, service))
        else:
            return assumed_query(plugin, pod)
        if not judgements:
            return Query()
        best = min(judgements, key=lambda each: (bool(each.refusal), len(each.caveats)))
        address = service.frontends[0].address if service and service.frontends else None
        return query_of(plugin, best, address)

    def first_failure(self, pods: Iterable[Pod]) -> Query | None:
        return next((each for each in map(self.by, pods) if each.refusal), None)

    def _asking(self, pod: Pod, server: Address, protocol: Transport) -> list[Judgement]:
        surveyor = self._surveyor
        frontend = surveyor.catalog.at(server, protocol, DNS_PORT)
        target = Target(
            key="",
            port=DNS_PORT,
            protocol=protocol,
            frontends=(frontend,) if frontend else (),
            sockets=((server, DNS_PORT),),
        )
        return list(surveyor.judgements(pod, target))
