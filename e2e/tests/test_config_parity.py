"""The same flags and files give the same effective configuration as upstream's binary does."""

import re
import subprocess

import pytest
import yaml

from proxy.config.document import to_yaml
from proxy.config.errors import ConfigError
from proxy.config.export import file_layout
from proxy.config.flags import FLAGS, IGNORED_KLOG_FLAGS
from proxy.config.gates import known_gates
from tests.support.configs import HEADER, KUBEADM, config_flag, options

# What kind changes in kubeadm's file.
KIND = (
    KUBEADM.replace('mode: ""', "mode: iptables")
    .replace("maxPerCore: null", "maxPerCore: 0")
    .replace("minSyncPeriod: 0s", "minSyncPeriod: 1s", 1)
    .replace('clusterCIDR: ""', "clusterCIDR: 10.244.0.0/16,fd00:10:244::/56")
)
EVERY_FLAG = """
    --bind-address=10.0.0.1 --bind-address-hard-fail --boot-id-file=/a --cleanup=false
    --cluster-cidr=10.244.0.0/16,fd00::/48 --config-sync-period=1m --conntrack-max-per-core=1
    --conntrack-min=2 --conntrack-tcp-be-liberal --conntrack-tcp-timeout-close-wait=3s
    --conntrack-tcp-timeout-established=4s --conntrack-udp-timeout=5s
    --conntrack-udp-timeout-stream=6s --detect-local-mode=BridgeInterface
    --feature-gates=LoggingAlphaOptions=true --healthz-bind-address=[::1]:7 --hostname-override=n
    --init-only=false --iptables-localhost-nodeports=false --iptables-masquerade-bit=8
    --iptables-min-sync-period=9s --iptables-sync-period=10s --ipvs-exclude-cidrs=1.0.0.0/8
    --ipvs-min-sync-period=11s --ipvs-scheduler=lc --ipvs-strict-arp --ipvs-sync-period=12s
    --ipvs-tcp-timeout=13s --ipvs-tcpfin-timeout=14s --ipvs-udp-timeout=15s --kube-api-burst=16
    --kube-api-content-type=application/json --kube-api-qps=17.5 --kubeconfig=/k
    --log-flush-frequency=18s --log-json-info-buffer-size=1Ki --log-json-split-stream
    --log-text-info-buffer-size=2M --log-text-split-stream --logging-format=text
    --machine-id-file=/b --masquerade-all --master=https://127.0.0.1:1
    --metrics-bind-address=0.0.0.0:19 --nodeport-addresses=2.0.0.0/8 --oom-score-adj=20
    --pod-bridge-interface=br0 --pod-interface-name-prefix=cali --profiling
    --show-hidden-metrics-for-version=1.33 --v=1 --version=false --vmodule=a=2
"""
MODES = ("iptables", "ipvs", "nftables")
SECTIONS = """
iptables: {masqueradeAll: true, masqueradeBit: 1, syncPeriod: 11s, minSyncPeriod: 2s}
ipvs: {syncPeriod: 12s, minSyncPeriod: 3s, excludeCIDRs: [1.0.0.0/8], strictARP: yes}
nftables: {masqueradeAll: true, masqueradeBit: 0, syncPeriod: 13s, minSyncPeriod: 4s}
"""

# Flags, and the config file if there is one.
ACCEPTED = [
    *((f"--proxy-mode={mode}", None) for mode in ("", *MODES)),
    *((f"--proxy-mode={mode} {EVERY_FLAG}", None) for mode in MODES),
    *(("", f"mode: {mode}{rest}") for mode in MODES for rest in ("", SECTIONS)),
    ("--proxy_mode nftables --masquerade_all=T -v=2 --oom-score-adj -5", None),
    ("-v3 --conntrack-min=0x10 --conntrack-max-per-core=010 --", None),
    ("-v 4 --masquerade-all --masquerade-all=false --iptables-min-sync-period=0", None),
    ("--iptables-sync-period=1h2m3.5s --config-sync-period=90m --log-flush-frequency=.25s", None),
    ("--conntrack-udp-timeout=1500us --conntrack-udp-timeout-stream=999ns", None),
    ("--nodeport-addresses=1.0.0.0/8,::/0 --nodeport-addresses 2.0.0.0/8", None),
    ("--nodeport-addresses=primary --bind-address=0::0 --hostname-override=Node-A", None),
    ("--feature-gates=AllBeta=false,WatchList=1 --feature-gates=NFTablesProxyMode=true", None),
    ("--metrics-bind-address= --healthz-bind-address= --bind-address= --healthz-port=77", None),
    ("--cluster-cidr=unused --detect-local-mode=NodeCIDR --ipvs-exclude-cidrs=unused", None),
    ("--logging-format=json", None),
    *(("", KUBEADM.replace('mode: ""', f'mode: "{mode}"')) for mode in ("", "ipvs", "nftables")),
    ("--hostname-override=Node-A", KIND),
    (EVERY_FLAG, "featureGates: {LoggingAlphaOptions: true}\nhostnameOverride: Other"),
    ("--hostname-override= --feature-gates=Unknown=true", "hostnameOverride: Kept"),
    ("", "conntrack: {maxPerCore: 0, min: 0, tcpCloseWaitTimeout: 0s, tcpEstablishedTimeout: 0s}"),
    ("", "conntrack: null\noomScoreAdj: 0\niptables: {masqueradeBit: 0, localhostNodePorts: off}"),
    ("", "bindAddress: '::'"),
    ("", "healthzBindAddress: 1.2.3.4\nmetricsBindAddress: '::1'"),
    ("", "mode: ipvs\nmode: nftables\nMode: ipvs\nudpIdleTimeout: 250ms"),
    ("", "mode: nftables\niptables: &shared {syncPeriod: 9s}\nnftables: {<<: *shared}"),
    ("", "mode: nftables\n---\nmode: ipvs"),
    ("", "winkernel: {enableDSR: true}\nwindowsRunAsService: true\nportRange: 1-2"),
    ("-v=1", "logging: {verbosity: 3, vmodule: [{filePattern: a, verbosity: 2}]}"),
    ("", KIND.replace("\n", "\r\n").encode("utf-8-sig")),
    ("", KIND.encode("utf-16")),
    (
        "",
        '{\n\t"apiVersion": "kubeproxy.config.k8s.io/v1alpha1",\n'
        '\t"kind": "KubeProxyConfiguration",\n\t"oomScoreAdj": 5\n}',
    ),
]
REFUSED_FLAGS = """
    positional --unknown -x -masquerade-all --masquerade-all=yes --cluster-cidr --proxy-port-range=1
    --proxy-mode=IPVS --detect-local-mode=x --detect-local-mode=BridgeInterface
    --detect-local-mode=InterfaceNamePrefix --iptables-sync-period=0 --iptables-sync-period=30
    --iptables-min-sync-period=31s --iptables-min-sync-period=-1s --config-sync-period=0
    --iptables-masquerade-bit=32 --oom-score-adj=1001 --conntrack-min=-1 --conntrack-min=2147483648
    --conntrack-udp-timeout=-1s --kube-api-burst=-1 --bind-address=x --healthz-bind-address=:80
    --metrics-bind-address=1.2.3.4:0 --cluster-cidr=10.0.0.0 --cluster-cidr=1.0.0.0/8,2.0.0.0/8
    --nodeport-addresses=1.2.3.4
    --feature-gates=NFTablesProxyMode=false --feature-gates=WatchList --logging-format=xml
    --log-json-split-stream --log-flush-frequency=0 --show-hidden-metrics-for-version=x -v=-1
    --config=/missing
"""
REFUSED_FILES = [
    b"",
    b"mode: ipvs",
    HEADER.replace("v1alpha1", "v1"),
    HEADER.replace("KubeProxy", "Kubelet"),
    "mode: [",
    "iptables: {syncPeriod: 30}",
    "nodePortAddresses: primary",
    "conntrack: 5",
    "metricsBindAddress: localhost:80",
    "mode: ipvs\nipvs: {excludeCIDRs: [x]}",
    "mode: ipvs\nipvs: {tcpTimeout: -1s}",
    "mode: nftables\nnftables: {masqueradeBit: 32}",
    "logging: {format: json, vmodule: [{filePattern: a, verbosity: 2}]}",
    "logging: {format: json}\nfeatureGates: {AllBeta: false}",
]
# Each has only one possible meaning. The compatibility page lists them.
ACCEPTED_ONLY_HERE = [
    ("--cluster-cidr=", None),
    # Other releases take these.
    ("--nodeport-addresses=primary,localhost,all,1.0.0.0/8", None),
    ("--feature-gates=Unknown=true", None),
    ("--feature-gates=SidecarContainers=false", None),
    ("--show-hidden-metrics-for-version=1.36", None),
    ("", "clusterCIDR: 10.0.0.0/8, fd00::/8"),
    ("", "hostnameOverride: 123"),
    ("", "oomScoreAdj: '5'"),
    ("", "iptables: {syncPeriod: null}"),
    ("", "iptables: {syncPeriod: 0}"),
    ("", f"kind: InitConfiguration\n---\n{HEADER}"),
]


def run_upstream(*argv):
    return subprocess.run(["kube-proxy", *argv], capture_output=True, text=True, timeout=60)


def upstream_config(argv, folder):
    """None if it is refused."""
    written = folder / "written.yaml"
    if run_upstream(f"--write-config-to={written}", *argv).returncode:
        return None
    return yaml.safe_load(written.read_text())


def arguments(flags, file, folder):
    return [*([] if file is None else [config_flag(folder, file)]), *flags.split()]


def short(value):
    return " ".join(str(value).split())[:50]


@pytest.mark.parametrize(("flags", "file"), ACCEPTED, ids=short)
def test_the_effective_configuration_is_upstreams(flags, file, tmp_path):
    argv = arguments(flags, file, tmp_path)
    assert file_layout(options(*argv).config) == upstream_config(argv, tmp_path)


@pytest.mark.parametrize(
    ("flags", "file"),
    [*((flag, None) for flag in REFUSED_FLAGS.split()), *(("", file) for file in REFUSED_FILES)],
    ids=short,
)
def test_what_upstream_refuses_is_refused(flags, file, tmp_path):
    argv = arguments(flags, file, tmp_path)
    assert upstream_config(argv, tmp_path) is None
    with pytest.raises(ConfigError):
        options(*argv)


@pytest.mark.parametrize(("flags", "file"), ACCEPTED_ONLY_HERE, ids=short)
def test_some_spellings_that_upstream_refuses_are_accepted(flags, file, tmp_path):
    argv = arguments(flags, file, tmp_path)
    assert upstream_config(argv, tmp_path) is None
    assert options(*argv).settings.mode == "iptables"


def test_upstream_reads_back_the_file_that_we_write(tmp_path):
    # Upstream forgets a file's splitStream.
    flags = [flag for flag in EVERY_FLAG.split() if "split-stream" not in flag]
    written = file_layout(options("--proxy-mode=nftables", *flags).config)
    assert upstream_config([config_flag(tmp_path, to_yaml(written))], tmp_path) == written


def test_the_flags_are_upstreams():
    listed = re.findall(r"^ +(?:-\w, )?--([\w-]+)", run_upstream("--help").stdout, re.MULTILINE)
    klog = {*IGNORED_KLOG_FLAGS, "stderrthreshold", "legacy-stderr-threshold-behavior"}
    windows = {name for name, flag in FLAGS.items() if "Windows" in flag.help}
    unlisted = {"healthz-port", "metrics-port", "service-metrics", *klog, *windows}
    assert {*listed, *unlisted} == set(FLAGS)


def test_the_locked_gates_are_upstreams(tmp_path):
    gates = {name: gate for name, gate in known_gates().items() if name[:9] != "KubeProxy"}
    flipped = ",".join(f"{name}={not gate.default}" for name, gate in gates.items())
    errors = run_upstream(f"--feature-gates={flipped}", f"--write-config-to={tmp_path}/out").stderr
    assert "unrecognized" not in errors
    assert set(re.findall(r"cannot set feature gate (\w+)", errors)) == {
        name for name, gate in known_gates().items() if gate.is_locked
    }
