"""Policies that aren't evaluated, being invalid or of other kinds, and what they might change."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from proxy.cluster.objects import Key
from simulator.inputs.wording import some_of
from simulator.model.cluster import Cluster, Other
from simulator.model.foreign_policies import FOREIGN_POLICIES, Scope
from simulator.model.sourced import Refusal

# Istio applies what is in this namespace to every other.
_MESH_ROOT = "istio-system"


class ForeignPolicies:
    def __init__(self, cluster: Cluster, refusals: Mapping[Key, Refusal] = {}) -> None:
        self._refusals = refusals
        self._found = list(foreign_objects(cluster))
        self._said: dict[tuple[str, str, bool], tuple[str, ...]] = {}

    def __bool__(self) -> bool:
        return bool(self._found or self._refusals)

    def caveats(self, client: str, server: str, is_allowed: bool) -> tuple[str, ...]:
        """For a connection between two namespaces. An end that is no pod has an empty one."""
        key = client, server, is_allowed
        if key not in self._said:
            by_kind: dict[str, list[str]] = defaultdict(list)
            for other in self._found:
                if _bears_on(other, *key):
                    by_kind[f"{other.kind} ({other.group})"].append(_name(other))
            self._said[key] = tuple(
                f"{kind} is not evaluated, and may change this: {some_of(names)}"
                for kind, names in by_kind.items()
            ) + tuple(
                f"an invalid policy is left out, and may change this once it is mended: {refusal}"
                for policy, refusal in self._refusals.items()
                if policy.partition("/")[0] in (client, server)
            )
        return self._said[key]


def foreign_objects(cluster: Cluster) -> Iterator[Other]:
    return (each for each in cluster.others if each.kind in FOREIGN_POLICIES.get(each.group, ()))


def _name(other: Other) -> str:
    return other.name if FOREIGN_POLICIES[other.group][other.kind] is Scope.CLUSTER else other.key


def _bears_on(other: Other, client: str, server: str, is_allowed: bool) -> bool:
    match FOREIGN_POLICIES[other.group][other.kind]:
        case Scope.CLUSTER:
            return True
        case Scope.NAMESPACE:
            return other.namespace in (client, server)
        case Scope.WHOLE_MESH:
            return is_allowed and bool(server)
    return is_allowed and bool(server) and other.namespace in (server, _MESH_ROOT)
