"""Joins the flags and the config file into one validated value."""

import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from msgspec import Struct

from proxy.config import effective
from proxy.config.errors import ConfigError
from proxy.config.flags import FLAGS, IGNORED_KLOG_FLAGS
from proxy.config.gates import gate_warnings, is_enabled
from proxy.config.schema import DEFAULT_MODE, NODE_PORT_KEYWORDS, Given, KubeProxyConfiguration
from proxy.config.validation import faults_of
from proxy.config.values import parse_host_port
from proxy.net import Cidr, parse_address
from proxy.settings import WINDOWS_MODE, DetectLocal, IpvsSettings, Settings, WinkernelSettings

_PORT_FLAGS = ("healthz-port", "metrics-port")
_RELAY_GATE = "KubeProxyNFTablesLocalhostNodePorts"


class Options(Struct, frozen=True, kw_only=True):
    config: KubeProxyConfiguration
    settings: Settings
    config_file: str = ""
    # Where that path led and what it held, to tell when it has changed.
    config_target: str = ""
    config_content: bytes = b""
    # The parsed value of each flag that was given.
    flags: Mapping[str, Any] = {}
    is_mode_given: bool = True
    is_min_sync_given: bool = True
    master: str = ""
    cleanup: bool = False
    init_only: bool = False
    warnings: tuple[str, ...] = ()

    @property
    def sync_period(self) -> float:
        return self.config.periods.sync_period

    @property
    def min_sync_period(self) -> float:
        return self.config.periods.min_sync_period

    @property
    def node_name(self) -> str:
        return (self.config.hostname_override or socket.gethostname()).strip().lower()


def load_options(flags: Mapping[str, Any], default_mode: str = DEFAULT_MODE) -> Options:
    """`flags` holds the parsed value of each flag that was given."""
    path, content = flags.get("config", ""), b""
    target = path and os.path.realpath(path)
    if path:
        # Imported late: without a file, nobody need wait for the YAML library.
        from proxy.config.document import read_bytes
        from proxy.config.file import ConfigFile

        content = read_bytes(path)
        file = ConfigFile(path, content)
        given = effective.from_file(file.given, flags)
        faults, warnings = file.faults, file.warnings + _overridden(flags)
        locate = file.locate
        if not given.get("mode") and default_mode != DEFAULT_MODE:
            warnings.append(
                f"{path} sets no mode: {default_mode} is used here, {DEFAULT_MODE} on a node"
            )
    else:
        given = effective.from_flags(flags)
        faults, warnings, locate = [], _deprecated(flags), _flag_of
    config = effective.effective(given, default_mode)
    from_flags = {FLAGS[name].field for name in flags if effective.outranks_file(name)}
    for field, message in faults_of(config):
        faults.append(f"{_flag_of(field) if field in from_flags else locate(field)}: {message}")
    if faults:
        raise ConfigError(*faults)
    return Options(
        config=config,
        settings=_settings(config, flags),
        config_file=path,
        config_target=target,
        config_content=content,
        flags=flags,
        is_mode_given=bool(given.get("mode")),
        is_min_sync_given=_is_min_sync_given(config.mode, given, flags),
        master=flags.get("master", ""),
        cleanup=flags.get("cleanup", False),
        init_only=flags.get("init-only", False),
        warnings=(*warnings, *_without_effect(config, flags)),
    )


def _is_min_sync_given(mode: str, given: Given, flags: Mapping[str, Any]) -> bool:
    if mode == "ipvs" and not flags.get("config"):
        return "ipvs-min-sync-period" in flags  # That flag has a default of its own.
    return f"{mode if mode in ('ipvs', 'nftables') else 'iptables'}.minSyncPeriod" in given


def _flag_of(field: str) -> str:
    return next(
        f"--{flag.name}"
        for flag in FLAGS.values()
        if field in (flag.field, effective.NFTABLES_BORROWS.get(flag.field))
    )


def _overridden(flags: Mapping[str, Any]) -> list[str]:
    names = [
        f"--{name}"
        for name in flags
        if (FLAGS[name].field or name in _PORT_FLAGS) and not effective.outranks_file(name)
    ]
    if not names:
        return []
    return [f"--config overrides these flags, so they are ignored: {', '.join(names)}"]


def _deprecated(flags: Mapping[str, Any]) -> list[str]:
    return [
        f"--{name} is deprecated: put the port in --{name.replace('port', 'bind-address')}"
        for name in _PORT_FLAGS
        if name in flags
    ]


def _without_effect(config: KubeProxyConfiguration, flags: Mapping[str, Any]) -> Iterator[str]:
    yield from gate_warnings(config.feature_gates)
    if names := [f"--{name}" for name in flags if name in IGNORED_KLOG_FLAGS]:
        yield f"logs go to standard error with their usual headers, despite {', '.join(names)}"
    if config.mode == WINDOWS_MODE:
        if config.node_port_addresses:
            yield "nodePortAddresses has no effect in kernelspace mode: every address answers"
        if config.iptables.masquerade_all:
            yield "masqueradeAll has no effect in kernelspace mode: see enableDSR"
    if flags.get("service-metrics") and config.mode != "nftables":
        yield f"--service-metrics needs nftables mode, and counts nothing in {config.mode} mode"
    if "localhost" in config.node_port_addresses:
        if config.mode == "ipvs":
            yield "NodePorts don't answer on localhost in ipvs mode"
        elif config.mode == "nftables" and not is_enabled(_RELAY_GATE, config.feature_gates):
            yield f"NodePorts answer on localhost only with the feature gate {_RELAY_GATE}"


def _settings(config: KubeProxyConfiguration, flags: Mapping[str, Any]) -> Settings:
    detection = DetectLocal(config.detect_local_mode)
    ranges = (NODE_PORT_KEYWORDS.get(text, [text]) for text in config.node_port_addresses)
    by_cidr = detection is DetectLocal.CLUSTER_CIDR
    interfaces = {
        DetectLocal.BRIDGE_INTERFACE: config.detect_local.bridge_interface,
        DetectLocal.INTERFACE_NAME_PREFIX: config.detect_local.interface_name_prefix,
    }
    return Settings(
        mode=config.mode,
        cluster_cidrs=tuple(map(Cidr.parse, config.cluster_cidrs)) if by_cidr else (),
        detect_local=detection,
        pod_interface=interfaces.get(detection, ""),
        masquerade_all=config.masquerade.masquerade_all,
        masquerade_bit=config.masquerade.masquerade_bit,
        node_port_cidrs=tuple(Cidr.parse(text) for texts in ranges for text in texts),
        node_ports_on_primary="primary" in config.node_port_addresses,
        localhost_node_ports=config.iptables.localhost_node_ports,
        localhost_relay=config.mode == "nftables" and is_enabled(_RELAY_GATE, config.feature_gates),
        node_hints=is_enabled("PreferSameTrafficDistribution", config.feature_gates),
        check_kernel_version=not os.environ.get("KUBE_PROXY_NFTABLES_SKIP_KERNEL_VERSION_CHECK"),
        service_metrics=config.mode == "nftables" and flags.get("service-metrics", False),
        ipvs=_ipvs_settings(config),
        winkernel=_winkernel_settings(config),
    )


def network_name(config: KubeProxyConfiguration) -> str:
    return config.winkernel.network_name or os.environ.get("KUBE_NETWORK", "")


def _winkernel_settings(config: KubeProxyConfiguration) -> WinkernelSettings:
    section, usual, healthz = config.winkernel, WinkernelSettings(), config.healthz_bind_address
    has_source = section.source_vip and config.mode == WINDOWS_MODE
    return WinkernelSettings(
        network_name=network_name(config) or usual.network_name,
        source_vip=parse_address(section.source_vip) if has_source else None,
        enable_dsr=section.enable_dsr,
        forward_health_checks=section.forward_health_check_vip,
        root_endpoint_name=section.root_hns_endpoint_name or usual.root_endpoint_name,
        healthz_port=parse_host_port(healthz)[1] if healthz else 0,
    )


def _ipvs_settings(config: KubeProxyConfiguration) -> IpvsSettings:
    # Other modes don't validate this section, yet their clean-up must spare the excluded ranges.
    excluded = []
    for text in config.ipvs.exclude_cidrs:
        with suppress(ValueError):
            excluded.append(Cidr.parse(text))
    return IpvsSettings(
        scheduler=config.ipvs.scheduler or "rr",
        strict_arp=config.ipvs.strict_arp,
        exclude_cidrs=tuple(excluded),
        tcp_timeout=int(config.ipvs.tcp_timeout),
        tcp_fin_timeout=int(config.ipvs.tcp_fin_timeout),
        udp_timeout=int(config.ipvs.udp_timeout),
    )
