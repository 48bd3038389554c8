"""The effective configuration, in the layouts of `--write-config-to`, `/configz` and `/flagz`."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec import to_builtins

from proxy.config.effective import NFTABLES_BORROWS
from proxy.config.flags import FLAGS
from proxy.config.schema import KubeProxyConfiguration, fields_of
from proxy.config.values import Duration, format_duration

_OMITTED_WHEN_EMPTY = ("featureGates", "vmodule", "splitStream", "windowsRunAsService")
_INITIALISMS = ("tcp", "udp", "qps")


def file_layout(config: KubeProxyConfiguration) -> dict[str, Any]:
    document: dict[str, Any] = {}
    for path, kind, value in fields_of(config):
        *parents, name = path.split(".")
        if value or name not in _OMITTED_WHEN_EMPTY:
            section = document
            for parent in parents:
                section = section.setdefault(parent, {})
            section[name] = _plain(kind, value)
    return document


def _plain(kind: Any, value: Any) -> Any:
    if kind is Duration:
        return format_duration(value)
    if isinstance(value, tuple):
        return [to_builtins(item) for item in value] or None
    return int(value) if kind is float and value == int(value) else value


def configz_layout(config: KubeProxyConfiguration) -> dict[str, Any]:
    """Upstream serves its internal type, whose fields are named and grouped unlike the file's."""
    file = file_layout(config)
    for name in ("apiVersion", "kind", "clusterCIDR", "portRange"):
        del file[name]
    for section in ("iptables", "ipvs", "nftables"):
        for name in ("syncPeriod", "minSyncPeriod", "masqueradeAll"):
            file[section].pop(name, None)
    regrouped = {
        "Linux": {
            "Conntrack": _go_names(file.pop("conntrack")),
            "MasqueradeAll": config.masquerade.masquerade_all,
            "OOMScoreAdj": file.pop("oomScoreAdj"),
        },
        "Windows": {"RunAsService": file.pop("windowsRunAsService", False)},
        "FeatureGates": file.pop("featureGates", {}),
        "Logging": file.pop("logging"),
        "IPTables": _go_names(file.pop("iptables")),
        "IPVS": _go_names(file.pop("ipvs")),
        "NFTables": _go_names(file.pop("nftables")),
        "SyncPeriod": format_duration(config.periods.sync_period),
        "MinSyncPeriod": format_duration(config.periods.min_sync_period),
    }
    file["detectLocal"]["clusterCIDRs"] = config.cluster_cidrs or None
    return {"kubeproxy.config.k8s.io": regrouped | _go_names(file)}


def _go_names(section: dict[str, Any]) -> dict[str, Any]:
    named = {}
    for name, value in section.items():
        capitals = 3 if name.startswith(_INITIALISMS) else 1
        go_name = name[:capitals].upper() + name[capitals:]
        named[go_name] = _go_names(value) if isinstance(value, dict) else value
    return named


def flag_texts(config: KubeProxyConfiguration, given: Mapping[str, Any]) -> dict[str, str]:
    """Each flag with the value in effect, be it from the command line, the file or a default."""
    values: dict[str, Any] = {
        path: [] if value == () else _plain(kind, value) for path, kind, value in fields_of(config)
    }
    if config.mode == "nftables":
        values |= {lent: values[own] for lent, own in NFTABLES_BORROWS.items()}
    texts = {}
    for name, flag in sorted(FLAGS.items()):
        if flag.field or name in given:
            texts[name] = _flag_text(values[flag.field] if flag.field else given[name])
    # Upstream writes this list alone without brackets.
    texts["vmodule"] = texts["vmodule"].strip("[]")
    if "master" in texts:
        texts["master"] = re.sub("[^/]*@", "", texts["master"])
    return texts


def _flag_text(value: Any) -> str:
    if isinstance(value, dict):
        return ",".join(f"{name}={_flag_text(each)}" for name, each in value.items())
    if isinstance(value, list):
        return f"[{','.join(map(_flag_text, value))}]"
    text = "" if value is None else str(value)
    # Text from a command line may hold anything, even bytes that are no characters.
    return text.lower() if isinstance(value, bool) else text if text.isprintable() else ascii(text)
