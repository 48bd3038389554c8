"""Looks a name up as a pod would: in its hosts file, and then in DNS along its search path."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from proxy.cluster.objects import Key
from proxy.net import Address, Cidr, format_address, parse_address
from simulator.inputs.wording import nearest
from simulator.model.addresses import address_or_none, addresses_in, cidrs_in
from simulator.model.cluster import InputError, Pod
from simulator.model.outcome import Lookup
from simulator.resolve.frontends import cluster_ips
from simulator.resolve.zone import Record, Zone

# What stands for a host whose address only DNS outside the cluster knows.
_STAND_INS = tuple(map(parse_address, ("203.0.113.200", "2001:db8:ffff::200")))
DNS_SERVICES = ("kube-system/kube-dns", "kube-system/coredns", "openshift-dns/dns-default")
# Where NodeLocal DNSCache listens.
_LINK_LOCAL = Cidr.parse("169.254.0.0/16")
# Besides countries' two letters. Endings such as shop and dev are as likely to be a namespace's.
_PUBLIC_ENDINGS = {"com", "net", "org", "edu", "gov", "info", "cloud", "internal", "example"}
_USUAL_NDOTS = "5"


class UnresolvedError(InputError):
    # The Services whose state kept the name from resolving.
    services: tuple[Key, ...] = ()


class _Client(Struct, frozen=True):
    """What a resolv.conf says."""

    searches: tuple[str, ...] = ()
    nameservers: tuple[Address, ...] = ()
    # Why it doesn't ask the cluster's DNS, if it doesn't.
    bypass: str = ""
    ndots: str = _USUAL_NDOTS


def look_up_service(zone: Zone, service: Key) -> Lookup:
    """Its whole name, as the cluster's DNS answers it to anyone."""
    name = zone.name_of(service)
    return _Query(zone, name, _Client(nameservers=_cluster_dns(zone))).answer()


def look_up(zone: Zone, name: str, pod: Pod | None) -> Lookup:
    """Without a pod, the sender is a node or is outside the cluster."""
    name = name.lower()
    if pod is None:
        bypass = "only pods ask the cluster's DNS, so send from one, or name svc/NAMESPACE/NAME"
        return _Query(zone, name, _Client(bypass=bypass)).answer()
    if aliased := addresses_in(pod.dns.host_aliases.get(name, ())):
        return Lookup(name, (f"{name} is in the pod's hostAliases",), (*aliased,), took_query=False)
    if name == (pod.hostname or pod.name) and not pod.host_network:
        step = f"{name} is the pod's own hostname, which its hosts file answers before DNS"
        return Lookup(name, (step,), pod.addresses, took_query=False)
    return _Query(zone, name, _client_of(zone, pod)).answer()


def _client_of(zone: Zone, pod: Pod) -> _Client:
    dns, domain = pod.dns, zone.domain
    searches = tuple(each.strip(".").lower() for each in dns.searches)
    nameservers = tuple(addresses_in(dns.nameservers))
    bypass = ""
    if dns.policy == "None":
        if not nameservers or not _may_be_cluster_dns(zone, nameservers[0]):
            asked = format_address(nameservers[0]) if nameservers else "no one"
            bypass = f"pod {pod.key} asks {asked}, which isn't known to be the cluster's DNS"
    elif dns.policy == "Default":
        bypass = f"pod {pod.key} has dnsPolicy Default, and the cluster's DNS needs ClusterFirst"
    elif pod.host_network and dns.policy != "ClusterFirstWithHostNet":
        bypass = f"pod {pod.key} has hostNetwork, so it needs dnsPolicy ClusterFirstWithHostNet"
    else:
        searches = (f"{pod.namespace}.svc.{domain}", f"svc.{domain}", domain, *searches)
        nameservers = _cluster_dns(zone)
    ndots = dns.options.get("ndots", "1" if dns.policy == "None" else _USUAL_NDOTS)
    return _Client(searches, nameservers, bypass, ndots)


def _cluster_dns(zone: Zone) -> tuple[Address, ...]:
    services = filter(None, map(zone.cluster.services.get, DNS_SERVICES))
    return next((tuple(cluster_ips(service)) for service in services), ())


def _may_be_cluster_dns(zone: Zone, address: Address) -> bool:
    ranges = cidrs_in(
        text for each in zone.cluster.service_cidrs.values() for text in each.spec.cidrs
    )
    return address in _cluster_dns(zone) or any(address in cidr for cidr in (_LINK_LOCAL, *ranges))


class _Query:
    def __init__(self, zone: Zone, name: str, client: _Client) -> None:
        self._zone = zone
        self._name = name
        self._client = client

    def answer(self) -> Lookup:
        client, name = self._client, self._name
        blank = Lookup(name, is_cluster_dns=not client.bypass, nameservers=client.nameservers)
        answers = [] if client.bypass else [self._follow(blank, each) for each in self._tries(name)]
        if found := next((each for each in answers if each.addresses), None):
            return replace(found, steps=(*found.steps, *self._musl_warning()))
        near = next((each for each in answers if each.steps), blank)
        if not near.steps and self._is_public(name):
            return _outside(blank, name.removesuffix("."))
        why = "; ".join(near.steps) or client.bypass or self._what_would()
        error = UnresolvedError(f"{name} does not resolve: {why}")
        error.services = near.services
        raise error

    def _tries(self, name: str) -> list[str]:
        if name.endswith("."):
            return [name[:-1]]
        return [*(f"{name}.{domain}" for domain in self._client.searches), name]

    def _follow(self, lookup: Lookup, name: str) -> Lookup:
        while record := self._zone.record(name):
            if record.service in lookup.services:
                return _after(lookup, name, Record("comes round again"))
            lookup = _after(lookup, name, record)
            if not record.alias:
                return lookup
            name = record.alias.removesuffix(".").lower()
        if not lookup.steps:
            return lookup
        # No search path applies to an alias.
        if address_or_none(name):
            return _after(lookup, name, Record("is an address, but DNS takes an alias for a name"))
        if self._zone.holds(name) or "." not in name or self._is_short_for_a_service(name):
            whole = next(map(self._zone.name_of, self._services_like(name)), None)
            hint = f", but {whole} does" if whole else ""
            return _after(lookup, name, Record(f"doesn't exist{hint}"))
        return _outside(lookup, name)

    def _is_short_for_a_service(self, name: str) -> bool:
        bare, _, namespace = name.removesuffix(".svc").partition(".")
        return name.endswith(".svc") or f"{namespace}/{bare}" in self._zone.cluster.services

    def _is_public(self, name: str) -> bool:
        bare = name.removesuffix(".")
        ending = bare.rpartition(".")[2]
        if self._zone.holds(bare) or "." not in bare or self._is_short_for_a_service(bare):
            return False
        keys = [key.split("/") for key in self._zone.cluster.services]
        # As in api.qa, two letters may be a namespace that was mistyped or is missing.
        is_country = len(ending) == 2 and all(bare != f"{each}.{ending}" for _, each in keys)
        is_usual = (is_country or ending in _PUBLIC_ENDINGS) and all(ending not in k for k in keys)
        return name != bare or is_usual

    def _musl_warning(self) -> Iterator[str]:
        ndots, name = self._client.ndots, self._name
        was_searched = not self._zone.holds(name.removesuffix("."))
        if was_searched and ndots.isdecimal() and name.count(".") >= int(ndots[:9]):
            yield f"with ndots {ndots}, glibc finds it on the search path but musl (Alpine) won't"

    def _what_would(self) -> str:
        name, zone = self._name, self._zone
        tried = self._tries(name)
        first = name.removesuffix(".") if zone.holds(name) else tried[0]
        why = f"the input has no Service for {first}"
        if len(tried) > 1 and not zone.holds(name):
            why = f"the input has no Service for it under {', '.join(self._client.searches)}"
        if working := [self._shortest(each) for each in self._wholes_like(name)][:3]:
            return f"{why}; {' or '.join(working)} would resolve"
        if "." in name and not zone.holds(name.removesuffix(".")):
            return f"{why}; if it is a name outside the cluster, end it with a dot"
        return why

    def _wholes_like(self, name: str) -> Iterator[str]:
        bare = name.partition(".")[0]
        for pod in self._zone.cluster.pods.values():
            if pod.hostname == bare and pod.subdomain:
                whole = f"{bare}.{self._zone.name_of(f'{pod.namespace}/{pod.subdomain}')}"
                if (record := self._zone.record(whole)) and record.addresses:
                    yield whole
        for whole in map(self._zone.name_of, self._services_like(name)):
            if self._follow(Lookup(whole), whole).addresses:
                yield whole

    def _services_like(self, name: str) -> list[Key]:
        bare = name.partition(".")[0]
        names = {key: key.partition("/")[2] for key in self._zone.cluster.services}
        near = nearest(bare, names.values(), cutoff=0.6)
        return [key for key in names if names[key] == near] or [
            key for key in names if bare in names[key].split("-")
        ][:3]

    def _shortest(self, whole: str) -> str:
        labels = whole.split(".")
        prefixes = (".".join(labels[:count]) for count in range(1, len(labels) + 1))
        return next(prefix for prefix in prefixes if whole in self._tries(prefix))


def _after(lookup: Lookup, name: str, record: Record) -> Lookup:
    return replace(
        lookup,
        steps=(*lookup.steps, f"{name} {record.meaning}"),
        services=(*lookup.services, record.service) if record.service else lookup.services,
        addresses=record.addresses,
    )


def _outside(lookup: Lookup, name: str) -> Lookup:
    record = Record("is outside the cluster, so its address here is made up", "", _STAND_INS)
    return replace(_after(lookup, name, record), outside_name=name)
