"""From what was given to the configuration in effect, by upstream's rules for defaults."""

from collections.abc import Mapping
from typing import Any

from proxy.config.flags import FLAG_DEFAULTS, FLAGS
from proxy.config.schema import HEALTHZ_PORT, METRICS_PORT, Given, KubeProxyConfiguration, updated
from proxy.config.values import with_default_port

_MODE_SECTIONS = ("iptables", "ipvs", "nftables")

# Go can't tell these from unset when they are zero or empty, and kubeadm writes them so.
_ZERO_MEANS_DEFAULT = {
    "bindAddress",
    "healthzBindAddress",
    "metricsBindAddress",
    "configSyncPeriod",
    "clientConnection.contentType",
    "clientConnection.qps",
    "clientConnection.burst",
    "logging.format",
    "logging.flushFrequency",
    *(f"{mode}.{period}" for mode in _MODE_SECTIONS for period in ("syncPeriod", "minSyncPeriod")),
}

# In nftables mode, the flags that set the first of these fields set the second.
NFTABLES_BORROWS = {
    f"iptables.{name}": f"nftables.{name}"
    for name in ("syncPeriod", "minSyncPeriod", "masqueradeAll")
}


def outranks_file(flag: str) -> bool:
    return flag in ("hostname-override", "windows-service") or FLAGS[flag].field.startswith(
        "logging."
    )


def from_flags(flags: Mapping[str, Any]) -> Given:
    given = FLAG_DEFAULTS | _fields(flags)
    given |= {own: given[lent] for lent, own in NFTABLES_BORROWS.items() if lent in given}
    for server, default in (("healthz", HEALTHZ_PORT), ("metrics", METRICS_PORT)):
        field, port = f"{server}BindAddress", flags.get(f"{server}-port", default)
        if port == 0:
            given[field] = ""
        elif field in given:
            given[field] = with_default_port(given[field], port)
    return given


def from_file(written: Given, flags: Mapping[str, Any]) -> Given:
    given = {
        field: value
        for field, value in written.items()
        if value or field not in _ZERO_MEANS_DEFAULT
    }
    is_ipv6 = ":" in given.get("bindAddress", "")
    for field, host, port in (
        ("healthzBindAddress", "::" if is_ipv6 else "0.0.0.0", HEALTHZ_PORT),
        ("metricsBindAddress", "::1" if is_ipv6 else "127.0.0.1", METRICS_PORT),
    ):
        given[field] = with_default_port(given.get(field, host), port)
    return given | _fields({name: flags[name] for name in flags if outranks_file(name)})


def _fields(flags: Mapping[str, Any]) -> Given:
    given = {FLAGS[name].field: value for name, value in flags.items() if FLAGS[name].field}
    if node_name := given.pop("hostnameOverride", ""):
        # One that is all blanks stays so, for validation to refuse.
        given["hostnameOverride"] = node_name.strip().lower() or node_name
    return given


def effective(given: Given, default_mode: str) -> KubeProxyConfiguration:
    mode = given.get("mode") or default_mode
    settled: Given = {
        "mode": mode,
        "portRange": "",
        "detectLocalMode": given.get("detectLocalMode") or "ClusterCIDR",
        "iptables.masqueradeAll" if mode == "nftables" else "nftables.masqueradeAll": False,
    }
    if mode == "nftables" and not given.get("nodePortAddresses"):
        settled["nodePortAddresses"] = ("primary",)
    for other in _MODE_SECTIONS:
        if other != mode and mode in _MODE_SECTIONS:
            settled |= {f"{other}.syncPeriod": 0.0, f"{other}.minSyncPeriod": 0.0}
    return updated(KubeProxyConfiguration(), given | settled)
