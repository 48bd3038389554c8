"""The table of flags: each one's name, the field it sets, how it is read, and its help."""

import csv
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from proxy.config.errors import ConfigError
from proxy.config.schema import Given, ModuleVerbosity
from proxy.config.values import parse_bool, parse_duration, parse_float, parse_int, parse_quantity
from proxy.net import parse_address


class Kind(NamedTuple):
    label: str
    # Returns None for a value that leaves the default in place.
    parse: Callable[[str], Any]
    # What the flag means with no value. Such a flag never takes the next argument.
    bare: str | None = None


class Flag(NamedTuple):
    name: str
    kind: Kind
    # Empty for a flag that has no place in the config file.
    field: str
    help: str
    shapes_rules: bool = False


def _parse_list(text: str) -> tuple[str, ...]:
    try:
        return tuple(next(csv.reader([text], strict=True)))
    except csv.Error:
        raise ValueError(f"{text!r} is not a comma-separated list") from None


def _parse_pairs(text: str) -> list[tuple[str, str]]:
    pairs = [item.partition("=") for item in text.split(",") if item]
    for name, equals, _ in pairs:
        if not equals:
            raise ValueError(f"{name!r} has no '=VALUE'")
    return [(name.strip(), value.strip()) for name, _, value in pairs]


def _parse_gates(text: str) -> dict[str, bool]:
    return {name: parse_bool(value) for name, value in _parse_pairs(text)}


def _parse_vmodule(text: str) -> tuple[ModuleVerbosity, ...]:
    return tuple(ModuleVerbosity(name, parse_int(level)) for name, level in _parse_pairs(text))


def _parse_ip(text: str) -> str | None:
    if text:
        parse_address(text)
    return text or None


def _parse_severity(text: str) -> int:
    names = ["INFO", "WARNING", "ERROR", "FATAL"]
    if text.upper() not in (*names, "0", "1", "2", "3"):
        raise ValueError(f"{text!r} is not 0 to 3, or one of: {', '.join(names)}")
    return int(text) if text.isdigit() else names.index(text.upper())


BOOL = Kind("", parse_bool, bare="true")
TEXT = Kind("string", str)
INT = Kind("int", parse_int)
DURATION = Kind("duration", parse_duration)
LIST = Kind("strings", _parse_list)
SIZE = Kind("quantity", parse_quantity)
SERVER = Kind("ip:port", lambda text: text or None)
SEVERITY = Kind("severity", _parse_severity)

# fmt: off
# Upstream's reference lists these. They are about log files and headers.
IGNORED_KLOG_FLAGS = {
    **dict.fromkeys(("add-dir-header", "alsologtostderr", "logtostderr", "one-output",
                     "skip-headers", "skip-log-headers"), BOOL),
    **dict.fromkeys(("log-backtrace-at", "log-dir", "log-file", "log-file-max-size"), TEXT),
    "alsologtostderrthreshold": SEVERITY,
}

_RULE_FLAGS = (
    Flag("config", TEXT, "",
         "A KubeProxyConfiguration file. It overrides the flags that have a field in it, except "
         "--hostname-override and the logging flags."),
    Flag("proxy-mode", TEXT, "mode", "How rules are written: iptables, ipvs or nftables; on "
         "Windows kernelspace."),
    Flag("cluster-cidr", TEXT, "clusterCIDR",
         "The pods' range, or an IPv4 and an IPv6 range with a comma between."),
    Flag("detect-local-mode", TEXT, "detectLocalMode",
         "How pod traffic is recognised: ClusterCIDR, NodeCIDR, BridgeInterface or "
         "InterfaceNamePrefix."),
    Flag("pod-bridge-interface", TEXT, "detectLocal.bridgeInterface",
         "The bridge that pod traffic arrives on, for BridgeInterface."),
    Flag("pod-interface-name-prefix", TEXT, "detectLocal.interfaceNamePrefix",
         "How the names of pod interfaces begin, for InterfaceNamePrefix."),
    Flag("masquerade-all", BOOL, "iptables.masqueradeAll",
         "Masquerade every connection to a ClusterIP."),
    Flag("nodeport-addresses", LIST, "nodePortAddresses",
         "Where NodePorts answer: any of ranges, 'primary' for the Node's own addresses, "
         "'localhost' and 'all'. Unset: 'primary' in nftables mode, else 'all'."),
    Flag("feature-gates", Kind("name=bool,...", _parse_gates), "featureGates",
         "Any gates; an unknown one is ignored. PreferSameTrafficDistribution and "
         "KubeProxyNFTablesLocalhostNodePorts affect where packets go."),
    Flag("iptables-masquerade-bit", INT, "iptables.masqueradeBit",
         "The bit of the packet mark, 0 to 31, that asks for masquerade (iptables and ipvs)."),
    Flag("iptables-localhost-nodeports", BOOL, "iptables.localhostNodePorts",
         "Let NodePorts answer on 127.0.0.1 (iptables)."),
    Flag("ipvs-scheduler", TEXT, "ipvs.scheduler", "The IPVS scheduler. Unset: rr."),
    Flag("ipvs-exclude-cidrs", LIST, "ipvs.excludeCIDRs",
         "Ranges whose virtual servers belong to others and are left alone."),
    Flag("ipvs-strict-arp", BOOL, "ipvs.strictARP", "Set arp_ignore to 1 and arp_announce to 2."),
    Flag("enable-dsr", BOOL, "winkernel.enableDSR",
         "Let ClusterIPs use direct server return, which keeps the client's address (Windows)."),
    Flag("forward-healthcheck-vip", BOOL, "winkernel.forwardHealthCheckVip",
         "Send health checks of a load balancer's IP to the root endpoint (Windows)."),
    Flag("root-hnsendpoint-name", TEXT, "winkernel.rootHnsEndpointName",
         "The name of the host's own HNS endpoint (Windows). Unset: cbr0."),
    Flag("network-name", TEXT, "winkernel.networkName",
         "The HNS network that pods are on (Windows). Unset: $KUBE_NETWORK."),
    Flag("source-vip", TEXT, "winkernel.sourceVip",
         "The address to masquerade as on an overlay network (Windows). Unset: that of the "
         "endpoint Calico_ep."),
)

_DAEMON_FLAGS = (
    Flag("cleanup", BOOL, "", "Remove the rules of every mode, and exit."),
    Flag("service-metrics", BOOL, "", "Count each Service port's connections, in nftables mode.",
         shapes_rules=True),
    Flag("init-only", BOOL, "", "Do only the set-up that needs more than NET_ADMIN, and exit."),
    Flag("write-config-to", TEXT, "", "Write the effective configuration to this file, and exit."),
    Flag("windows-service", BOOL, "windowsRunAsService",
         "Answer Windows' service control manager, as the service kube-proxy."),
    Flag("help", BOOL, "", "Print this help, and exit."),
    Flag("version", Kind("", str, bare="true"), "",
         "Print the version, and exit. --version=raw prints more."),
    Flag("master", TEXT, "", "The API server's URL, in place of the kubeconfig's."),
    Flag("kubeconfig", TEXT, "clientConnection.kubeconfig",
         "A kubeconfig file. With neither this nor --master, the pod's credentials are used."),
    Flag("hostname-override", TEXT, "hostnameOverride", "The Node's name. Unset: the hostname."),
    Flag("bind-address", Kind("ip", _parse_ip), "bindAddress",
         "The node's primary IP, in place of the Node's. Nothing is bound to it."),
    Flag("healthz-bind-address", SERVER, "healthzBindAddress", "Where /healthz and /livez answer."),
    Flag("metrics-bind-address", SERVER, "metricsBindAddress", "Where /metrics answers."),
    Flag("bind-address-hard-fail", BOOL, "bindAddressHardFail",
         "Exit if either address can't be bound, instead of trying again."),
    Flag("healthz-port", INT, "", "Deprecated. Completes a bare IP; 0 turns the server off."),
    Flag("metrics-port", INT, "", "Deprecated. Completes a bare IP; 0 turns the server off."),
    Flag("iptables-sync-period", DURATION, "iptables.syncPeriod",
         "How often housekeeping runs (every mode but ipvs)."),
    Flag("iptables-min-sync-period", DURATION, "iptables.minSyncPeriod",
         "The least time between two syncs (every mode but ipvs)."),
    Flag("ipvs-sync-period", DURATION, "ipvs.syncPeriod", "How often housekeeping runs (ipvs)."),
    Flag("ipvs-min-sync-period", DURATION, "ipvs.minSyncPeriod",
         "The least time between two syncs (ipvs)."),
    Flag("ipvs-tcp-timeout", DURATION, "ipvs.tcpTimeout",
         "How long IPVS keeps an idle TCP connection. 0 keeps the kernel's value."),
    Flag("ipvs-tcpfin-timeout", DURATION, "ipvs.tcpFinTimeout",
         "How long IPVS keeps a TCP connection after a FIN. 0 keeps the kernel's value."),
    Flag("ipvs-udp-timeout", DURATION, "ipvs.udpTimeout",
         "How long IPVS keeps an idle UDP flow. 0 keeps the kernel's value."),
    Flag("conntrack-max-per-core", INT, "conntrack.maxPerCore",
         "Raise the conntrack limit to this many flows for each CPU, up to 1,048,576 in all. "
         "0 leaves it alone."),
    Flag("conntrack-min", INT, "conntrack.min", "The lowest conntrack limit, however few CPUs."),
    Flag("conntrack-tcp-be-liberal", BOOL, "conntrack.tcpBeLiberal",
         "Set nf_conntrack_tcp_be_liberal to 1."),
    Flag("conntrack-tcp-timeout-established", DURATION, "conntrack.tcpEstablishedTimeout",
         "How long an idle TCP connection is tracked. 0 keeps the kernel's value."),
    Flag("conntrack-tcp-timeout-close-wait", DURATION, "conntrack.tcpCloseWaitTimeout",
         "How long a TCP connection in CLOSE_WAIT is tracked. 0 keeps the kernel's value."),
    Flag("conntrack-udp-timeout", DURATION, "conntrack.udpTimeout",
         "How long an unanswered UDP flow is tracked. 0 keeps the kernel's value."),
    Flag("conntrack-udp-timeout-stream", DURATION, "conntrack.udpStreamTimeout",
         "How long an answered UDP flow is tracked. 0 keeps the kernel's value."),
    Flag("oom-score-adj", INT, "oomScoreAdj", "This process's oom_score_adj, -1000 to 1000."),
    Flag("profiling", BOOL, "enableProfiling",
         "Serve /debug/flags/v and /debug/pprof/goroutine on the metrics address."),
    Flag("v", INT, "logging.verbosity", "How much to log, from 0."),
    Flag("vmodule", Kind("pattern=N,...", _parse_vmodule), "logging.vmodule",
         "More verbosity for the source files whose names match (text format)."),
    Flag("logging-format", TEXT, "logging.format", "text or json."),
    Flag("log-flush-frequency", DURATION, "logging.flushFrequency",
         "The longest that a buffered log line waits."),
    *(Flag(f"log-{form}-split-stream", BOOL, f"logging.options.{form}.splitStream",
           f"In {form} format, send errors to stderr and the rest to stdout. Needs the gate "
           "LoggingAlphaOptions.") for form in ("text", "json")),
    *(Flag(f"log-{form}-info-buffer-size", SIZE, f"logging.options.{form}.infoBufferSize",
           "How many bytes to buffer for stdout, when streams are split. Needs the gate "
           "LoggingAlphaOptions.") for form in ("text", "json")),
    Flag("stderrthreshold", SEVERITY, "",
         "The least severity that is logged, with --legacy-stderr-threshold-behavior=false: INFO, "
         "WARNING or ERROR. Unset: ERROR."),
    Flag("legacy-stderr-threshold-behavior", BOOL, "", "Ignore --stderrthreshold. Unset: true."),
    *(Flag(name, kind, "", "No effect.") for name, kind in IGNORED_KLOG_FLAGS.items()),
    Flag("kube-api-qps", Kind("float", parse_float), "clientConnection.qps", "No effect."),
    Flag("kube-api-burst", INT, "clientConnection.burst", "No effect."),
    Flag("kube-api-content-type", TEXT, "clientConnection.contentType", "No effect."),
    Flag("config-sync-period", DURATION, "configSyncPeriod", "No effect."),
    Flag("show-hidden-metrics-for-version", TEXT, "showHiddenMetricsForVersion", "No effect."),
    Flag("boot-id-file", TEXT, "", "No effect."),
    Flag("machine-id-file", TEXT, "", "No effect."),
)
# fmt: on

FLAGS = {flag.name: flag._replace(shapes_rules=True) for flag in _RULE_FLAGS} | {
    flag.name: flag for flag in _DAEMON_FLAGS
}

# Where a flag's default is not the file's.
FLAG_DEFAULTS: Given = {"ipvs.minSyncPeriod": 1.0}


def flag_values(written: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """Parse (name, text) pairs. A repeated list or map grows; otherwise the last value wins."""
    values: dict[str, Any] = {}
    faults = []
    for name, text in written:
        try:
            value = FLAGS[name].kind.parse(text)
        except ValueError as error:
            faults.append(f"--{name}: {error}")
            continue
        if isinstance(value, tuple):
            values[name] = values.get(name, ()) + value
        elif isinstance(value, dict):
            values[name] = values.get(name, {}) | value
        elif value is not None:
            values[name] = value
    if faults:
        raise ConfigError(*faults)
    return values
