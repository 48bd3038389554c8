"""A scenario with every name resolved: what a test bed is asked to do."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeAlias

from msgspec import Struct

from proxy.config.errors import ConfigError
from proxy.config.rule_flags import settings_from_flags
from proxy.net import Cidr
from proxy.settings import Settings
from simulator.model.cluster import Cluster, Document, InputError
from simulator.model.outcome import Probe
from simulator.scenarios.expectation import Expectation


class ProxyOptions(Struct, frozen=True):
    """How the proxies are started: by flags, or by a KubeProxyConfiguration."""

    flags: tuple[str, ...] = ()
    config: Document | None = None
    # The cluster CIDRs, unless the flags or the configuration say otherwise.
    pod_cidrs: tuple[Cidr, ...] = ()

    def arguments(self, mode: str) -> list[str]:
        """The rule-shaping flags. Of two with one name, the later counts."""
        return [f"--proxy-mode={mode}", f"--cluster-cidr={self._cluster_cidr}", *self.flags]

    def write_config(self, mode: str, path: Path, extra: Document | None = None) -> None:
        """Write the file for `--config`, with a bed's own fields. Only if `config` is set."""
        document = {
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
            "kind": "KubeProxyConfiguration",
            "clusterCIDR": self._cluster_cidr,
            **(self.config or {}),
            **(extra or {}),
            "mode": mode,
        }
        path.write_text(json.dumps(document, default=str), encoding="utf-8")

    def settings(self, mode: str) -> Settings:
        """As the daemon would read them."""
        try:
            if self.config is None:
                return settings_from_flags(self.arguments(mode))
            with TemporaryDirectory() as folder:
                path = Path(folder, "config")
                self.write_config(mode, path)
                return settings_from_flags([f"--config={path}", *self.flags])
        except ConfigError as error:
            raise InputError(f"{'flags' if self.config is None else 'config'}: {error}") from None

    @property
    def _cluster_cidr(self) -> str:
        return ",".join(map(str, self.pod_cidrs))


class Check(Struct, frozen=True, kw_only=True):
    """One sender and one destination of a `send` step, in one family."""

    # "step 3 (its name)"
    step: str
    # "client -> svc/web:80 (10.96.0.5:80)"
    connection: str
    probe: Probe
    # By mode. A mode that is absent skips the check.
    expectations: Mapping[str, Expectation]
    # By mode, why upstream's kube-proxy does something else.
    upstream_differs: Mapping[str, str] = {}
    # With any of these four, connections are made one by one and leave their state behind.
    is_flow: bool = False
    remember: str | None = None
    pause: float | None = None
    # The series of `--service-metrics` that must each rise by one, while no other changes.
    counted: frozenset[tuple[str, ...]] | None = None

    @property
    def is_stateful(self) -> bool:
        return self.is_flow or (self.remember, self.pause, self.counted) != (None, None, None)


class Update(Struct, frozen=True):
    cluster: Cluster


class Wait(Struct, frozen=True):
    seconds: float
    modes: tuple[str, ...]


class RestartProxies(Struct, frozen=True):
    # None keeps the options that they had.
    options: ProxyOptions | None
    modes: tuple[str, ...]


Action: TypeAlias = Check | Update | Wait | RestartProxies


class Scenario(Struct, frozen=True, kw_only=True):
    name: str
    modes: tuple[str, ...]
    # What a bed starts with.
    cluster: Cluster
    options: ProxyOptions
    actions: tuple[Action, ...]
    # Whether its NetworkPolicies are enforced.
    network_policy: bool = False

    def clusters(self) -> Iterator[Cluster]:
        """Every state of the cluster, for a bed that would rather make all its pods at once."""
        yield self.cluster
        yield from (action.cluster for action in self.actions if isinstance(action, Update))

    def probes(self) -> Iterator[Probe]:
        """Every probe, from which a bed learns the outside clients and the protocols."""
        return (action.probe for action in self.actions if isinstance(action, Check))
