"""Finds everything that is wrong with an effective configuration, as (field, message) pairs."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from proxy.backends import mode_names
from proxy.config.gates import gate_faults, is_enabled
from proxy.config.schema import NODE_PORT_KEYWORDS, KubeProxyConfiguration, fields_of
from proxy.config.values import format_duration, parse_host_port, quantity_bytes
from proxy.net import Cidr, parse_address
from proxy.settings import WINDOWS_MODE, DetectLocal

Faults: TypeAlias = Iterator[tuple[str, str]]

_LONGEST_INTERFACE_NAME = 15


def faults_of(config: KubeProxyConfiguration) -> Faults:
    yield from _one_of("mode", config.mode, mode_names())
    yield from (("featureGates", fault) for fault in gate_faults(config.feature_gates))
    for check in (_numbers, _periods, _addresses, _detection, _logging):
        yield from check(config)
    if config.hostname_override.isspace():
        yield "hostnameOverride", "must not be blank"
    # Upstream takes only the release before its own, which differs from cluster to cluster.
    if not re.fullmatch(r"(1\.[0-9]+)?", version := config.show_hidden_metrics_for_version):
        yield "showHiddenMetricsForVersion", f"{version!r} is not a release, such as 1.36"
    if config.mode == "ipvs" and not is_enabled("KubeProxyIPVS", config.feature_gates):
        yield "mode", "ipvs needs the feature gate KubeProxyIPVS"


def _one_of(field: str, value: str, choices: list[str]) -> Faults:
    if value not in choices:
        yield field, f"{value!r} is not one of: {', '.join(choices)}"


def _parsable(field: str, parse: Callable[[str], object], texts: Iterable[str]) -> Faults:
    for text in texts:
        try:
            parse(text)
        except ValueError as error:
            yield field, str(error)


def _numbers(config: KubeProxyConfiguration) -> Faults:
    ranges = {"oomScoreAdj": (-1000, 1000), "iptables.masqueradeBit": (0, 31)}
    if config.mode == "nftables":
        ranges["nftables.masqueradeBit"] = (0, 31)
    unsigned = ["conntrack.", "clientConnection.burst", "logging.verbosity"]
    if config.mode == "ipvs":
        unsigned += ["ipvs.tcp", "ipvs.udp"]
    for field, _, value in fields_of(config):
        if field in ranges and not ranges[field][0] <= value <= ranges[field][1]:
            yield field, "{} is not between {} and {}".format(value, *ranges[field])
        elif field.startswith(tuple(unsigned)) and value < 0:
            yield field, "must not be negative"


def _periods(config: KubeProxyConfiguration) -> Faults:
    section, periods = type(config.periods).__name__.lower(), config.periods
    for field, seconds in (
        (f"{section}.syncPeriod", periods.sync_period),
        ("configSyncPeriod", config.config_sync_period),
        ("logging.flushFrequency", config.logging.flush_frequency),
    ):
        if seconds <= 0:
            yield field, "must be greater than 0"
    if periods.min_sync_period < 0:
        yield f"{section}.minSyncPeriod", "must not be negative"
    elif periods.min_sync_period > periods.sync_period > 0:
        least, period = map(format_duration, (periods.min_sync_period, periods.sync_period))
        yield f"{section}.minSyncPeriod", f"{least} is longer than the sync period, {period}"


def _addresses(config: KubeProxyConfiguration) -> Faults:
    yield from _parsable("bindAddress", parse_address, [config.bind_address])
    for field, text in (
        ("healthzBindAddress", config.healthz_bind_address),
        ("metricsBindAddress", config.metrics_bind_address),
    ):
        yield from _parsable(field, parse_host_port, [text] if text else [])
    ranges = [text for text in config.node_port_addresses if text not in NODE_PORT_KEYWORDS]
    for field, fault in _parsable("nodePortAddresses", Cidr.parse, ranges):
        yield field, f"{fault}; the keywords are {', '.join(NODE_PORT_KEYWORDS)}"
    if config.mode == "ipvs":
        yield from _parsable("ipvs.excludeCIDRs", Cidr.parse, config.ipvs.exclude_cidrs)
    if config.mode == WINDOWS_MODE and config.winkernel.source_vip:
        yield from _parsable("winkernel.sourceVip", _parse_ipv4, [config.winkernel.source_vip])


def _parse_ipv4(text: str) -> None:
    if len(parse_address(text)) != 4:
        raise ValueError(f"{text!r} is not an IPv4 address, and an overlay carries only those")


def _detection(config: KubeProxyConfiguration) -> Faults:
    mode, names = config.detect_local_mode, config.detect_local
    yield from _one_of("detectLocalMode", mode, list(DetectLocal))
    if mode == DetectLocal.CLUSTER_CIDR:
        yield from _cluster_cidrs(config.cluster_cidrs)
    elif mode == DetectLocal.BRIDGE_INTERFACE:
        yield from _interface("detectLocal.bridgeInterface", names.bridge_interface, mode)
    elif mode == DetectLocal.INTERFACE_NAME_PREFIX:
        yield from _interface("detectLocal.interfaceNamePrefix", names.interface_name_prefix, mode)


def _cluster_cidrs(texts: list[str]) -> Faults:
    if malformed := list(_parsable("clusterCIDR", Cidr.parse, texts)):
        yield from malformed
    elif len({Cidr.parse(text).family for text in texts}) < len(texts):
        yield "clusterCIDR", "takes at most one CIDR of each IP family"


def _interface(field: str, name: str, mode: str) -> Faults:
    # A rule spends one byte of the name on a prefix's wildcard.
    longest = _LONGEST_INTERFACE_NAME - (mode == DetectLocal.INTERFACE_NAME_PREFIX)
    if not name:
        yield field, f"is needed to detect local traffic by {mode}"
    elif not name.isprintable() or set(name) & set(" /:\"'\\*+") or len(name.encode()) > longest:
        yield field, f"{name!r} must be at most {longest} bytes, without spaces, quotes or /:\\*+"


def _logging(config: KubeProxyConfiguration) -> Faults:
    logging, gates = config.logging, config.feature_gates
    yield from _one_of("logging.format", logging.format, ["text", "json"])
    if logging.format == "json" and not is_enabled("LoggingBetaOptions", gates):
        yield "logging.format", "json needs the feature gate LoggingBetaOptions"
    if logging.vmodule and logging.format != "text":
        yield "logging.vmodule", "works only with the text format"
    if any(not item.file_pattern or item.verbosity < 0 for item in logging.vmodule):
        yield "logging.vmodule", "each entry needs a file pattern, and a verbosity of 0 or more"
    for form, routing in (("text", logging.options.text), ("json", logging.options.json)):
        for name, is_used in (
            ("splitStream", routing.split_stream),
            ("infoBufferSize", quantity_bytes(routing.info_buffer_size)),
        ):
            if is_used and not is_enabled("LoggingAlphaOptions", gates):
                yield f"logging.options.{form}.{name}", "needs the feature gate LoggingAlphaOptions"
