"""The decision table: for each class of source, which pool, whether to masquerade, and why."""

from functools import cache
from typing import NamedTuple

from proxy.plan.model import Route, Routes, Target

_REJECT = Route(Target.REJECT, reason="no endpoint is ready, or serving while it terminates")
_FOR_REPLIES = "so that replies return through this node"


class Policy(NamedTuple):
    """The node-wide inputs to the table."""

    masquerade_all: bool
    detects_pods: bool
    pools_by_source: bool


# Cached, so that all frontends share a handful of values.
@cache
def decide(
    policy: Policy,
    is_external: bool,
    is_local: bool,
    has_endpoints: bool,
    has_local: bool,
    falls_back: bool = False,
) -> Routes:
    """`is_local`: the traffic policy that governs this frontend is Local."""
    if not has_endpoints:
        return _for_all(_REJECT)
    table = _external if is_external else _internal
    routes = table(policy, is_local, has_local)
    if falls_back:
        routes = Routes(*map(_fall_back, routes, table(policy, False, has_local)))
    return routes if policy.detects_pods else routes._replace(pod=routes.outside)


def _internal(policy: Policy, is_local: bool, has_local: bool) -> Routes:
    reason = f"internalTrafficPolicy is {'Local' if is_local else 'Cluster'}"
    if is_local and not has_local:
        return _for_all(_drop(reason))
    pod = Route(Target.LOCAL if is_local else Target.CLUSTER, reason=reason)
    if policy.masquerade_all:
        return _for_all(_masquerade(pod, "because masqueradeAll is set"))
    # A reply finds its way back through this node only if the client is a pod.
    stranger = _masquerade(pod, _FOR_REPLIES) if policy.detects_pods else pod
    return Routes(pod=pod, node=stranger, outside=stranger)


def _external(policy: Policy, is_local: bool, has_local: bool) -> Routes:
    reason = f"externalTrafficPolicy is {'Local' if is_local else 'Cluster'}"
    if not is_local:
        return _for_all(_masquerade(Route(Target.CLUSTER, reason=reason), _FOR_REPLIES))
    inside = outside = Route(Target.LOCAL, reason=reason) if has_local else _drop(reason)
    if policy.pools_by_source or not has_local:
        # Clients inside the cluster never pass the load balancer, which would have picked a node
        # that has an endpoint, so they are sent where it would have sent them.
        reason += ", which doesn't bind clients inside the cluster"
        inside = Route(Target.CLUSTER, reason=reason)
    return Routes(pod=inside, node=_masquerade(inside, _FOR_REPLIES), outside=outside)


def _fall_back(route: Route, under_cluster_policy: Route) -> Route:
    if route.target is not Target.DROP:
        return route
    _, semicolon, masquerading = under_cluster_policy.reason.partition(";")
    reason = f"{route.reason}, so local-fallback uses those{semicolon}{masquerading}"
    return under_cluster_policy._replace(reason=reason)


def _for_all(route: Route) -> Routes:
    return Routes(route, route, route)


def _drop(policy: str) -> Route:
    return Route(Target.DROP, reason=f"{policy}, and every endpoint is on another node")


def _masquerade(route: Route, why: str) -> Route:
    return Route(route.target, True, f"{route.reason}; masqueraded {why}")
