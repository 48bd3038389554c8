"""Whether policy lets a pod ask a DNS server that the input leaves out, as most inputs do."""

from msgspec import Struct

from proxy.net import Address, Transport, parse_address
from simulator.model.pods import ContainerPort, Pod
from simulator.policy.model import Block, Direction, Pods, Rule
from simulator.policy.parties import Party
from simulator.policy.plugin import Judgement, Passage, Plugin, Ruling
from simulator.policy.reasons import Sent, why_dropped

DNS_PORT = 53
# What kubeadm and the large clouds run.
_USUAL = Pod(
    "kube-system/coredns",
    "",
    (parse_address("10.244.255.53"), parse_address("fd00:10:244:ffff::53")),
    labels={"k8s-app": "kube-dns"},
    ports=(ContainerPort(DNS_PORT, "UDP", "dns"), ContainerPort(DNS_PORT, "TCP", "dns-tcp")),
)
_USUAL_NAME = "the usual DNS pod (k8s-app=kube-dns, in kube-system)"
# They stand for the servers in a node's resolv.conf, which `dnsPolicy: Default` asks.
_UPSTREAM = parse_address("203.0.113.53"), parse_address("2001:db8:ffff::53")
_MAY_BE_ELSEWHERE = (
    "the input doesn't show where DNS runs, and the egress rules allow it only if that is in an "
    "unusual place, such as on the node"
)
# OpenShift's DNS pods listen on the second.
_LIKELY_PORTS = (DNS_PORT, 5353)


class Query(Struct, frozen=True):
    """It fails only if no server can be reached, since a resolver tries again."""

    refusal: Ruling | None = None
    reason: str = ""
    caveats: tuple[str, ...] = ()

    @property
    def is_guess(self) -> bool:
        """Whether it fails only for a server that we made up."""
        return _MAY_BE_ELSEWHERE in self.caveats


def protocol_of_queries(pod: Pod) -> Transport:
    return Transport.TCP if "use-vc" in pod.dns.options else Transport.UDP


def assumed_query(plugin: Plugin, pod: Pod) -> Query:
    """Only the pod's own egress is judged, since the server's policies are missing too."""
    own, protocol = pod.addresses[0], protocol_of_queries(pod)
    if pod.dns.policy == "Default":
        address = next(each for each in _UPSTREAM if len(each) == len(own))
        server = Party(address, description="the node's DNS server")
    else:
        address = next(each for each in _USUAL.addresses if len(each) == len(own))
        server = Party(address, _USUAL, is_address_made_up=True, description=_USUAL_NAME)
    passage = Passage(
        direction=Direction.EGRESS,
        source=plugin.parties.of(pod, own),
        destination=server,
        protocol=protocol,
        port=DNS_PORT,
    )
    judgement = plugin.judge([passage])
    policies = judgement.refusal.policies if judgement.refusal else ()
    rules = (rule for each in policies for rule in each.rules[Direction.EGRESS])
    if any(_may_be_for_dns(plugin, rule, protocol) for rule in rules):
        judgement = Judgement(judgement.rulings, (*judgement.caveats, _MAY_BE_ELSEWHERE))
    return query_of(plugin, judgement)


def query_of(plugin: Plugin, judgement: Judgement, service: Address | None = None) -> Query:
    """`service` is the address that the pod sent to, if that isn't the server's own."""
    if (refusal := judgement.refusal) is None:
        return Query(caveats=judgement.caveats)
    passage = refusal.passage
    sent = Sent(passage.source.address, service or passage.destination.address, DNS_PORT)
    return Query(refusal, why_dropped(plugin, refusal, sent), judgement.caveats)


def _may_be_for_dns(plugin: Plugin, rule: Rule, protocol: Transport) -> bool:
    peers = [peer for peer in rule.peers if _could_be_dns(plugin, peer)]
    if rule.peers and not peers:
        return False
    if not rule.ports:
        return any(map(_looks_like_dns, peers))
    is_open = any(each.takes(protocol, port, ()) for each in rule.ports for port in _LIKELY_PORTS)
    is_named = any("dns" in each.name and each.protocol is protocol for each in rule.ports)
    return is_open or is_named


def _could_be_dns(plugin: Plugin, peer: Pods | Block) -> bool:
    if isinstance(peer, Block):
        return not plugin.parties.is_for_services(peer)
    # Without a namespaceSelector, even the right labels select only the policy's neighbours.
    return not isinstance(peer.namespaces, str) or "dns" in peer.namespaces


def _looks_like_dns(peer: Pods | Block) -> bool:
    return isinstance(peer, Block) or "dns" in str(peer) or "kube-system" in str(peer)
