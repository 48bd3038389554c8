import argparse

import pytest

from proxy.config.errors import ConfigError
from proxy.config.flags import FLAGS
from proxy.config.rule_flags import add_rule_flags, settings_from_arguments, settings_from_flags
from proxy.config.schema import KubeProxyConfiguration, fields_of
from proxy.net import Cidr
from proxy.settings import DetectLocal, IpvsSettings
from tests.support.configs import config_flag, options


def faults(*argv):
    with pytest.raises(ConfigError) as raised:
        options(*argv)
    return list(raised.value.faults)


def test_every_flag_names_a_field_that_exists():
    fields = {path for path, _, _ in fields_of(KubeProxyConfiguration())}
    assert {flag.field for flag in FLAGS.values()} - fields == {""}


@pytest.mark.parametrize(
    "argv", [["-v=2"], ["-v", "2"], ["-v2"], ["--v", "2"], ["", "--v=2", "--"]]
)
def test_pflags_spellings_are_read(argv):
    assert options(*argv).config.logging.verbosity == 2


def test_a_switch_takes_its_value_only_after_an_equals_sign():
    assert options("--masquerade_all").settings.masquerade_all
    assert not options("--masquerade-all", "--masquerade-all=false").settings.masquerade_all
    assert "--flag=false" in faults("--masquerade-all", "false")[0]


def test_a_mistyped_flag_gets_a_suggestion():
    assert faults("--cluster-cird=x") == [
        "unknown flag '--cluster-cird': did you mean --cluster-cidr?"
    ]


def test_all_faults_are_reported_together_under_their_flags():
    assert faults(
        "--proxy-mode=nftables",
        "--feature-gates=Nope=true,NFTablesProxyMode=false",
        "--oom-score-adj=2000",
        "--iptables-min-sync-period=1m",
        "--cluster-cidr=10.0.0.0/8,11.0.0.0/8",
    ) == [
        "--feature-gates: NFTablesProxyMode is locked to true",
        "--oom-score-adj: 2000 is not between -1000 and 1000",
        "--iptables-min-sync-period: 1m0s is longer than the sync period, 30s",
        "--cluster-cidr: takes at most one CIDR of each IP family",
    ]


@pytest.mark.parametrize("name", FLAGS)
@pytest.mark.parametrize("text", ["", " ", "-1", "a=-1", '"\n\x1b[2J', "\udcff"])
def test_any_value_is_taken_or_refused_in_printable_words(name, text):
    try:
        options(f"--{name}={text}")
    except ConfigError as error:
        assert all(fault.isprintable() for fault in error.faults)  # noqa: PT017


@pytest.mark.parametrize("name", ['br"0', "a b", "br0\n-j ACCEPT", "cali+", "x" * 16])
def test_an_interface_name_that_a_rule_could_misread_is_refused(name):
    (fault,) = faults("--detect-local-mode=BridgeInterface", f"--pod-bridge-interface={name}")
    assert fault.startswith("--pod-bridge-interface: ")


def test_nftables_borrows_the_iptables_flags_except_the_masquerade_bit():
    loaded = options(
        "--proxy-mode=nftables",
        "--iptables-sync-period=9s",
        "--iptables-min-sync-period=0",
        "--masquerade-all",
        "--iptables-masquerade-bit=3",
    )
    assert (loaded.sync_period, loaded.min_sync_period) == (9, 0)
    assert (loaded.settings.masquerade_all, loaded.settings.masquerade_bit) == (True, 14)


def test_ipvs_has_its_own_periods_and_the_iptables_masquerade_bit():
    loaded = options(
        "--proxy-mode=ipvs",
        "--ipvs-sync-period=7s",
        "--iptables-masquerade-bit=3",
        "--ipvs-exclude-cidrs=1.0.0.0/8",
        "--ipvs-udp-timeout=1m",
    )
    assert (loaded.sync_period, loaded.min_sync_period, loaded.settings.masquerade_bit) == (7, 1, 3)
    assert loaded.settings.ipvs == IpvsSettings(
        exclude_cidrs=(Cidr.parse("1.0.0.0/8"),), udp_timeout=60
    )


@pytest.mark.parametrize(
    ("gates", "node_hints"),
    [
        ("", True),
        ("PreferSameTrafficDistribution=false", False),
        ("AllBeta=false", False),
        ("AllBeta=false,PreferSameTrafficDistribution=true", True),
    ],
)
def test_a_gate_beats_its_stage_which_beats_its_default(gates, node_hints):
    assert options(f"--feature-gates={gates}").settings.node_hints is node_hints


def test_the_deprecated_port_flags_complete_an_address_or_turn_a_server_off():
    loaded = options("--healthz-port=0", "--metrics-port=99", "--metrics-bind-address=::1")
    assert (loaded.config.healthz_bind_address, loaded.config.metrics_bind_address) == (
        "",
        "[::1]:99",
    )
    assert len(loaded.warnings) == 2


def test_the_node_name_is_trimmed_and_lower_cased(monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "Host")
    assert options().node_name == "host"
    assert options("--hostname-override= Node ").node_name == "node"
    assert faults("--hostname-override= ") == ["--hostname-override: must not be blank"]


def test_the_kernel_version_check_can_be_skipped(monkeypatch):
    monkeypatch.setenv("KUBE_PROXY_NFTABLES_SKIP_KERNEL_VERSION_CHECK", "1")
    assert not options().settings.check_kernel_version


def test_the_simulator_reads_the_same_flags_but_defaults_to_nftables():
    argv = [
        "--detect_local_mode=InterfaceNamePrefix",
        "--pod-interface-name-prefix",
        "cali",
        "--masquerade-all",
        "--iptables-localhost-nodeports=false",
        "--nodeport-addresses=1.0.0.0/8",
        "--nodeport-addresses=2.0.0.0/8",
    ]
    parser = argparse.ArgumentParser()
    add_rule_flags(parser)
    settings = settings_from_arguments(parser.parse_args(argv))
    assert settings == settings_from_flags(argv) == options("--proxy-mode=nftables", *argv).settings
    assert (settings.detect_local, settings.pod_interface) == (
        DetectLocal.INTERFACE_NAME_PREFIX,
        "cali",
    )
    assert len(settings.node_port_cidrs) == 2
    assert options().settings.mode == "iptables"


def test_the_simulator_warns_when_a_node_would_pick_another_mode(tmp_path, caplog):
    assert settings_from_flags([config_flag(tmp_path, "")]).mode == "nftables"
    assert "sets no mode: nftables is used here, iptables on a node" in caplog.text
