"""The settings of clusters that are older or newer than 1.34."""

import subprocess
import sys

import pytest

from proxy.config.errors import ConfigError
from proxy.config.startup import _warn_of_mode
from proxy.net import Cidr
from tests.support.configs import config_flag, options

RELAY = "--feature-gates=KubeProxyNFTablesLocalhostNodePorts=true"


@pytest.mark.parametrize(
    ("gate", "words"),
    [
        ("NFTablesNetlink=true", "'NFTablesNetlink' is ignored"),
        ("KubeProxyDrainingTerminatingNodes=true", "is ignored"),
        ("SidecarContainers=false", "locked"),
        ("PreferSameTraficDistribution=false", "did you mean PreferSameTrafficDistribution?"),
    ],
)
def test_a_gate_that_cannot_be_followed_is_a_warning(gate, words, tmp_path):
    file = config_flag(tmp_path, f"featureGates: {{{gate.replace('=', ': ')}}}")
    for flag in (f"--feature-gates={gate}", file):
        [warning] = options(flag).warnings
        assert words in warning


def test_ipvs_mode_can_be_gated_off():
    assert options("--proxy-mode=ipvs", "--feature-gates=KubeProxyIPVS=true").warnings == ()
    with pytest.raises(ConfigError, match="--proxy-mode: ipvs needs"):
        options("--proxy-mode=ipvs", "--feature-gates=KubeProxyIPVS=false")


def test_keywords_and_ranges_combine():
    settings = options("--nodeport-addresses=primary,localhost,10.0.0.0/8,all").settings
    texts = ["127.0.0.0/8", "::1/128", "10.0.0.0/8", "0.0.0.0/0", "::/0"]
    assert settings.node_port_cidrs == tuple(map(Cidr.parse, texts))
    assert settings.node_ports_on_primary
    with pytest.raises(ConfigError, match="the keywords are primary, localhost, all"):
        options("--nodeport-addresses=loopback")


@pytest.mark.parametrize(
    ("mode", "gates", "warnings", "relays"),
    [
        ("nftables", [RELAY], 0, True),
        ("nftables", [], 1, False),
        ("iptables", [RELAY], 0, False),
        ("ipvs", [RELAY], 1, False),
    ],
)
def test_localhost_is_served_or_warned_of(mode, gates, warnings, relays):
    loaded = options(f"--proxy-mode={mode}", "--nodeport-addresses=localhost", *gates)
    assert (len(loaded.warnings), loaded.settings.localhost_relay) == (warnings, relays)


def test_hidden_metrics_may_name_any_release():
    assert options("--show-hidden-metrics-for-version=1.36").warnings == ()
    with pytest.raises(ConfigError, match="not a release"):
        options("--show-hidden-metrics-for-version=latest")


@pytest.mark.parametrize(
    ("flags", "severities"),
    [
        ("--stderrthreshold=ERROR --alsologtostderrthreshold 1", "WI"),
        ("--legacy_stderr_threshold_behavior=false --stderrthreshold=warning --one_output", "W"),
        ("--legacy_stderr_threshold_behavior=false --log_dir=/x", ""),
    ],
)
def test_klogs_threshold_counts_only_without_its_legacy_behaviour(flags, severities, tmp_path):
    command = [sys.executable, "-m", "proxy", f"--write-config-to={tmp_path}/out", *flags.split()]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    assert "".join(line[0] for line in lines) == severities


@pytest.mark.parametrize(
    ("mode", "words"),
    [("", "nftables in Kubernetes 1.40"), ("ipvs", "deprecated"), ("iptables", "")],
)
def test_an_unset_or_deprecated_mode_is_warned_of(mode, words, caplog):
    _warn_of_mode(options(f"--proxy-mode={mode}"))
    assert [words in message for message in caplog.messages] == [True] * bool(words)
