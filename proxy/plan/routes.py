"""The decision table: for each class of source, which pool, and whether to masquerade."""

from functools import cache
from typing import NamedTuple

from proxy.plan.model import Route, Routes, Target

_DROP = Route(Target.DROP)
_REJECT = Route(Target.REJECT)


class Policy(NamedTuple):
    """The node-wide inputs to the table."""

    masquerade_all: bool
    detects_pods: bool
    pools_by_source: bool


# Cached, so that all frontends share a handful of values.
@cache
def decide(
    policy: Policy, is_external: bool, is_local: bool, has_endpoints: bool, has_local: bool
) -> Routes:
    """`is_local`: the traffic policy that governs this frontend is Local."""
    if not has_endpoints:
        return Routes(_REJECT, _REJECT, _REJECT)
    if is_external:
        routes = _external(policy, is_local, has_local)
    else:
        routes = _internal(policy, is_local, has_local)
    return routes if policy.detects_pods else routes._replace(pod=routes.outside)


def _internal(policy: Policy, is_local: bool, has_local: bool) -> Routes:
    if is_local and not has_local:
        return Routes(_DROP, _DROP, _DROP)
    target = Target.LOCAL if is_local else Target.CLUSTER
    # A reply finds its way back through this node only if the client is a pod.
    stranger = Route(target, masquerade=policy.masquerade_all or policy.detects_pods)
    return Routes(pod=Route(target, policy.masquerade_all), node=stranger, outside=stranger)


def _external(policy: Policy, is_local: bool, has_local: bool) -> Routes:
    if not is_local:
        anyone = Route(Target.CLUSTER, masquerade=True)
        return Routes(anyone, anyone, anyone)
    # Clients inside the cluster never pass the load balancer, which would have picked a node
    # that has an endpoint, so they are sent where it would have sent them.
    inside = Target.CLUSTER if policy.pools_by_source or not has_local else Target.LOCAL
    outside = Route(Target.LOCAL) if has_local else _DROP
    return Routes(pod=Route(inside), node=Route(inside, masquerade=True), outside=outside)
