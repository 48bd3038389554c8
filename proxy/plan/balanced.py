"""The decision table for a mode that only balances, as Windows' does.

Such a mode can't tell one source from another, and has no way to refuse a packet.
"""

from collections import Counter
from functools import cache

from proxy.plan.model import Endpoint, FrontendKind, Route, Routes, Target
from proxy.plan.services import Request

_PRESERVED = (FrontendKind.LOAD_BALANCER, FrontendKind.NODE_PORT)
_UNTRANSLATED = "so the frontend is left out, and its packets go on untranslated"


def decide_balanced(
    request: Request, kind: FrontendKind, uses_dsr: bool, has_endpoints: bool, has_local: bool
) -> Routes:
    """`uses_dsr`: whether a ClusterIP keeps its clients' addresses."""
    if kind is FrontendKind.CLUSTER_IP:
        field, is_local = "internalTrafficPolicy", request.internal_policy_local
        keeps_source = uses_dsr
    else:
        field, is_local = "externalTrafficPolicy", request.external_policy_local
        keeps_source = is_local
    reason = f"{field} is {'Local' if is_local else 'Cluster'}"
    if request.preserves_destination and kind in _PRESERVED:
        reason, is_local = "preserve-destination is set", True
        keeps_source |= kind is FrontendKind.LOAD_BALANCER
    return _routes(reason, is_local, keeps_source, has_endpoints, has_local)


# Cached, so that all frontends share a handful of values.
@cache
def _routes(
    reason: str, is_local: bool, keeps_source: bool, has_endpoints: bool, has_local: bool
) -> Routes:
    if not has_endpoints:
        route = Route(Target.REJECT, reason=f"no endpoint is ready, {_UNTRANSLATED}")
    elif is_local and not has_local:
        route = Route(Target.DROP, reason=f"{reason} and no endpoint is here, {_UNTRANSLATED}")
    else:
        how = "by direct server return" if keeps_source else "masqueraded"
        target = Target.LOCAL if is_local else Target.CLUSTER
        route = Route(target, not keeps_source, f"{reason}; {how}")
    return Routes(route, route, route)


def on_one_port(pool: tuple[Endpoint, ...]) -> tuple[Endpoint, ...]:
    """Those with the commonest port or, among equals, the lowest."""
    counts = Counter(each.port for each in pool)
    if len(counts) < 2:
        return pool
    chosen = min(counts, key=lambda port: (-counts[port], port))
    return tuple([each for each in pool if each.port == chosen])
