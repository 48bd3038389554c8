"""Objects whose controllers make pods and Services that the input doesn't show."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from simulator.model.cluster import Cluster, Other

# They install whatever their source holds, in any namespace.
_INSTALLERS = ("HelmRelease", "HelmChart", "Application", "ApplicationSet", "Kustomization")
# Custom kinds that are common beside Services, and that run nothing.
_INERT_GROUPS = (
    ".k8s.io", "cert-manager.io", "external-secrets.io", "bitnami.com", "traefik.io", "containo.us",
    "networking.istio.io", "security.istio.io", "cilium.io", "projectcalico.org", "keda.sh",
    "kyverno.io", "source.toolkit.fluxcd.io", "gke.io", "cloud.google.com", "linkerd.io",
)  # fmt: skip
_INERT_KINDS = ("ServiceMonitor", "PodMonitor", "PrometheusRule", "Probe", "AnalysisTemplate")


class Suppliers:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    @property
    def installer(self) -> Other | None:
        """One that may bring objects of any kind."""
        return self.any_for("")

    def any_for(self, namespace: str) -> Other | None:
        return next(iter(self._in(namespace)), None)

    def named_in(self, namespace: str, names: Iterable[str]) -> Other | None:
        """One that has left its name or kind in any of `names`, as controllers do."""
        text = " ".join(names).lower()
        suppliers = self._in(namespace)
        return next((s for s in suppliers if s.name in text or s.kind.lower() in text), None)

    def _in(self, namespace: str) -> list[Other]:
        return self._by_namespace.get(namespace, []) + self._by_namespace.get("", [])

    @cached_property
    def _by_namespace(self) -> dict[str, list[Other]]:
        found = defaultdict(list)
        for each in self._cluster.others:
            workload = self._cluster.workloads.get((each.kind, each.key))
            if each.name and _may_supply(each) and not (workload and workload.is_understood):
                found["" if each.kind in _INSTALLERS else each.namespace].append(each)
        return found


def _may_supply(other: Other) -> bool:
    if other.group == "gateway.networking.k8s.io":
        return other.kind == "Gateway"
    is_inert = other.kind in _INERT_KINDS or other.group.endswith(_INERT_GROUPS)
    return "." in other.group and not is_inert
