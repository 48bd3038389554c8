"""What the node's proxy, ours or upstream's, says of itself on its health and metrics ports."""

import http.client
import json
import re
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing, suppress
from http import HTTPStatus
from itertools import zip_longest
from typing import Any, NamedTuple

from msgspec import Struct

from proxy.config.command_line import parse_command_line
from proxy.config.errors import ConfigError
from proxy.config.options import load_options
from proxy.config.values import parse_duration
from proxy.net import Address, format_address, format_host_port

OURS, UPSTREAM = "kube-proxy-py", "upstream"

_TIMEOUT_SECONDS = 3
_MOST_BYTES = 8 << 20
_SAMPLE = re.compile(r"^kubeproxy_(\w+)(?:\{.*\})? ([\d.e+-]+)$", re.MULTILINE)
_SYNC = "sync_proxy_rules_"
# For an event to reach the proxy and be taken up, on a busy node.
_DELIVERY_SECONDS = 2
# Each rule flag, and where /configz has it in recent releases and then in older ones.
_FLAGS = {
    "proxy-mode": ("Mode",),
    "cluster-cidr": ("DetectLocal.ClusterCIDRs", "ClusterCIDR"),
    "detect-local-mode": ("DetectLocalMode",),
    "pod-bridge-interface": ("DetectLocal.BridgeInterface",),
    "pod-interface-name-prefix": ("DetectLocal.InterfaceNamePrefix",),
    "masquerade-all": ("Linux.MasqueradeAll", "IPTables.MasqueradeAll"),
    "nodeport-addresses": ("NodePortAddresses",),
    "iptables-localhost-nodeports": ("IPTables.LocalhostNodePorts",),
    "ipvs-exclude-cidrs": ("IPVS.ExcludeCIDRs",),
}
_GATES = ("PreferSameTrafficDistribution", "KubeProxyNFTablesLocalhostNodePorts")


class Place(NamedTuple):
    address: Address
    port: int

    def __str__(self) -> str:
        return format_host_port(*self)


class _BarredError(Exception):
    """A firewall keeps us from the port."""


class RunningProxy(Struct, kw_only=True):
    # Why nothing answered. Empty if something did, or if nothing was to be asked.
    silence: str = ""
    # Where no connection was answered or refused, which a hung proxy doesn't explain.
    barred_at: str = ""
    # Where it called itself unhealthy.
    unhealthy_at: str = ""
    has_answered: bool = False
    implementation: str = "unknown"
    # The parsed value of each flag that shapes its rules. Empty if it did not tell.
    flags: dict[str, Any] = {}
    min_sync_seconds: float = 1
    # By name, without `kubeproxy_`: a value for each set of labels.
    metrics: dict[str, list[float]] = {}

    def metric(self, name: str) -> float | None:
        return max(self.metrics.get(name, ()), default=None)

    @property
    def usual_lag(self) -> float:
        """A change may just miss one sync, and then wait for the next."""
        sums = self.metrics.get(f"{_SYNC}duration_seconds_sum", ())
        counts = self.metrics.get(f"{_SYNC}duration_seconds_count", ())
        means = (total / count for total, count in zip(sums, counts, strict=False) if count)
        return _DELIVERY_SECONDS + self.min_sync_seconds + 2 * max(means, default=0)

    def may_be_catching_up(self, earlier: "RunningProxy", waited: float) -> bool:
        """Whether changes from before `earlier` was asked may still be on their way."""
        names = "last_queued_timestamp_seconds", "last_timestamp_seconds", "duration_seconds_count"
        columns = [self.metrics.get(_SYNC + name, ()) for name in names]
        # A row for each family.
        rows = zip_longest(*columns, earlier.metrics.get(_SYNC + names[-1], ()), fillvalue=0)
        return any(
            # The first of two syncs may have begun too early.
            syncs - syncs_before < 2
            if queued > synced
            else max(waited, time.time() - queued) < self.usual_lag
            for queued, synced, syncs, syncs_before in rows
        )


def ask_proxy(health: Sequence[Place], metrics: Sequence[Place]) -> RunningProxy:
    """Of each list, the first place that takes a connection is asked."""
    proxy, failures = RunningProxy(), []
    for places, ask in ((health, _ask_health), (metrics, _ask_metrics)):
        for place in places:
            try:
                ask(place, proxy)
            except _BarredError:
                proxy.barred_at = str(place)
            except TimeoutError:
                failures.append(f"{place} gives no answer in {_TIMEOUT_SECONDS} s")
            except (OSError, http.client.HTTPException):
                continue
            break
        else:
            failures += [f"no proxy listens on port {place.port}" for place in places[:1]]
    proxy.silence = "" if proxy.has_answered or proxy.barred_at else ", and ".join(failures)
    return proxy


def _ask_health(place: Place, proxy: RunningProxy) -> None:
    # /healthz fails also for a node that is about to be deleted, but old releases have no other.
    status, body = _get(place, "/livez")
    if status == HTTPStatus.NOT_FOUND:
        status, body = _get(place, "/healthz")
    if "lastUpdated" not in body:
        raise http.client.HTTPException("another program has the port")
    proxy.has_answered = True
    if status != HTTPStatus.OK:
        proxy.unhealthy_at = str(place)


def _ask_metrics(place: Place, proxy: RunningProxy) -> None:
    _, page = _get(place, "/metrics")
    proxy.metrics = defaultdict(list)
    for name, value in _SAMPLE.findall(page):
        with suppress(ValueError):
            proxy.metrics[name].append(float(value))
    if not proxy.metrics:
        raise http.client.HTTPException("another program has the port")
    proxy.has_answered = True
    proxy.implementation = OURS if f"+{OURS}." in page else UPSTREAM
    with suppress(ValueError, LookupError, TypeError, ConfigError):
        config = json.loads(_get(place, "/configz")[1])["kubeproxy.config.k8s.io"]
        proxy.flags = dict(load_options(flags_in(config)).flags)
        sections = (config, config.get("IPTables", {}), config.get("IPVS", {}))
        periods = (parse_duration(each.get("MinSyncPeriod", "0s")) for each in sections)
        proxy.min_sync_seconds = max(periods)


def flags_in(config: dict[str, Any]) -> dict[str, Any]:
    flags = ["--proxy-mode=iptables"]
    for flag, paths in _FLAGS.items():
        values = (_at(config, path) for path in paths)
        if (value := next((each for each in values if each not in (None, "")), None)) is not None:
            flags.append(f"--{flag}={','.join(value) if isinstance(value, list) else value}")
    section = "NFTables" if config.get("Mode") == "nftables" else "IPTables"
    if (bit := _at(config, f"{section}.MasqueradeBit")) is not None:
        flags.append(f"--iptables-masquerade-bit={bit}")
    gates = config.get("FeatureGates") or {}
    flags += [f"--feature-gates={name}={gates[name]}" for name in _GATES if name in gates]
    return dict(parse_command_line(flags))


def _at(config: Any, path: str) -> Any:
    for name in path.split("."):
        config = config.get(name) if isinstance(config, dict) else None
    return config


def _get(place: Place, path: str) -> tuple[int, str]:
    host = format_address(place.address)
    with closing(http.client.HTTPConnection(host, place.port, _TIMEOUT_SECONDS)) as connection:
        try:
            connection.connect()
        except (TimeoutError, PermissionError):
            raise _BarredError from None
        connection.request("GET", path)
        reply = connection.getresponse()
        return reply.status, reply.read(_MOST_BYTES).decode(errors="replace")
