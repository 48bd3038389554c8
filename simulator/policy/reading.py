"""Defaults and validates NetworkPolicies as the API server does."""

from collections.abc import Iterator
from functools import lru_cache

from msgspec.structs import replace

from proxy.cluster.objects import Key
from proxy.net import Transport
from simulator.inputs import checks
from simulator.inputs.checks import FieldError, require
from simulator.inputs.decoding import decode
from simulator.inputs.label_selectors import read_selector
from simulator.inputs.spelling import refuse_unknown_fields
from simulator.inputs.wording import nearest, quoted
from simulator.model.cluster import Cluster, InputError, Other
from simulator.model.sourced import Refusal, Sourced
from simulator.policy import schema
from simulator.policy.model import (
    Block,
    Direction,
    Pods,
    Policy,
    Ports,
    Rule,
    covers,
)

KIND = "NetworkPolicy"
_GROUP = "networking.k8s.io"
API_VERSION = f"{_GROUP}/v1"


def read_policies(cluster: Cluster) -> tuple[list[Policy], dict[Key, Refusal]]:
    """The policies that the API server would take, and why it would refuse the others."""
    policies, refusals = [], {}
    for other in sorted(policy_objects(cluster), key=lambda other: other.key):
        try:
            policies.append(_read(other))
        except FieldError as error:
            refusals[other.key] = Refusal(other.source, str(error), error.field)
        except InputError as error:
            refusals[other.key] = error.refusal or Refusal(other.source, str(error))
    return policies, refusals


def require_valid_policies(cluster: Cluster) -> None:
    """For assertions, which have no place for a caveat."""
    for refusal in read_policies(cluster)[1].values():
        raise InputError(refusal)


def policy_objects(cluster: Cluster) -> Iterator[Other]:
    """Those with a misspelt kind too, since passing one over would turn its drops to deliveries."""
    for other in cluster.others:
        if _is_meant_for_policy(other.group, other.kind):
            yield other


def without_policies(cluster: Cluster) -> Cluster:
    """As a network plugin that enforces none has it."""
    others = [each for each in cluster.others if not _is_meant_for_policy(each.group, each.kind)]
    if len(others) == len(cluster.others):
        return cluster
    sources = {each: source for each, source in cluster.sources.items() if each[0] != KIND}
    return replace(cluster, others=others, sources=sources)


@lru_cache
def _is_meant_for_policy(group: str, kind: str) -> bool:
    # The group of a custom resource always has a dot.
    is_built_in = "." not in group or nearest(group, [_GROUP], cutoff=0.9)
    return bool(is_built_in and nearest(kind, [KIND], cutoff=0.85))


def _read(other: Other) -> Policy:
    source = other.source
    written = decode(source, schema.NetworkPolicy)
    reason = f"unknown kind {quoted(other.kind)}; did you mean {KIND!r}?"
    require(other.kind == KIND, reason, "kind")
    reason = f"{quoted(written.api_version)} has no {KIND}; did you mean {API_VERSION!r}?"
    require(written.api_version in ("", API_VERSION), reason, "apiVersion")
    if not written.was_applied:
        refuse_unknown_fields(source, schema.NetworkPolicy)
    checks.dns_name(other.name, "metadata", "name")
    checks.dns_label(other.namespace, "metadata", "namespace")
    return _policy(other.key, written.spec or schema.Spec(), source)


def _policy(key: str, spec: schema.Spec, source: Sourced) -> Policy:
    selector = read_selector(spec.pod_selector, "spec", "podSelector")
    # The rules of a direction that policyTypes leaves out are checked, and then have no effect.
    rules = {
        direction: tuple(
            _rule(key, direction, index, rule or schema.IngressRule())
            for index, rule in enumerate(written or ())
        )
        for direction, written in zip(Direction, (spec.ingress, spec.egress), strict=True)
    }
    return Policy(key, selector, {each: rules[each] for each in _directions(spec)}, source)


def _directions(spec: schema.Spec) -> list[Direction]:
    if not spec.policy_types:
        return list(Direction) if spec.egress else [Direction.INGRESS]
    field = "spec", "policyTypes"
    require(len(spec.policy_types) <= 2, "may list at most two types", *field)
    for index, name in enumerate(spec.policy_types):
        require(name, "must be Ingress or Egress", *field, index)
        checks.one_of(name, ("Ingress", "Egress"), *field, index)
    return [each for each in Direction if each.title() in spec.policy_types]


def _rule(
    key: str, direction: Direction, index: int, rule: schema.IngressRule | schema.EgressRule
) -> Rule:
    field = "spec", direction.value, index
    namespace = key.partition("/")[0]
    peers = tuple(
        _peer(peer or schema.Peer(), namespace, *field, direction.preposition, position)
        for position, peer in enumerate(rule.peers or ())
    )
    ports = tuple(
        _ports(port or schema.Port(), *field, "ports", position)
        for position, port in enumerate(rule.ports or ())
    )
    return Rule(key, direction, index, peers, ports)


def _peer(peer: schema.Peer, namespace: str, *field: str | int) -> Pods | Block:
    has_selector = peer.pod_selector or peer.namespace_selector
    if peer.ip_block:
        require(not has_selector, "an ipBlock can't share an entry with a selector", *field)
        return _block(peer.ip_block, *field, "ipBlock")
    reason = "needs a podSelector, a namespaceSelector or an ipBlock; an empty selector is {}"
    require(has_selector, reason, *field)
    pods = read_selector(peer.pod_selector, *field, "podSelector")
    if peer.namespace_selector is None:
        return Pods(namespace, pods)
    return Pods(read_selector(peer.namespace_selector, *field, "namespaceSelector"), pods)


def _block(block: schema.IpBlock, *field: str | int) -> Block:
    require(block.cidr, "is required", *field, "cidr")
    cidr = checks.cidr(block.cidr or "", *field, "cidr")
    excepted = []
    for index, text in enumerate(block.excepted or ()):
        inner = checks.cidr(text or "", *field, "except", index)
        is_inside = covers(cidr, inner) and inner != cidr
        require(is_inside, f"must be a smaller range inside {cidr}", *field, "except", index)
        excepted.append(inner)
    return Block(cidr, tuple(excepted))


def _ports(entry: schema.Port, *field: str | int) -> Ports:
    require(entry.protocol != "", "can't be empty", *field, "protocol")
    checks.one_of(entry.protocol, checks.PROTOCOLS, *field, "protocol")
    protocol, port = Transport[entry.protocol or "TCP"], entry.port
    if not isinstance(port, int):
        require(entry.end_port is None, "needs a port that is a number", *field, "endPort")
        if port is not None:
            checks.port_name(port, *field, "port")
        return Ports(protocol, name=port or "")
    checks.port_number(port, *field, "port")
    last = port if entry.end_port is None else entry.end_port
    checks.port_number(last, *field, "endPort")
    require(last >= port, f"can't be less than the port, {port}", *field, "endPort")
    return Ports(protocol, port, last)
