import json

import pytest
import yaml

from proxy.config.document import to_yaml
from proxy.config.errors import ConfigError
from proxy.config.export import file_layout
from proxy.config.schema import KubeProxyConfiguration, fields_of
from proxy.config.watch import config_file_changed
from tests.support.configs import HEADER, KUBEADM, config_flag, options


@pytest.fixture
def load(tmp_path):
    return lambda content, *argv: options(config_flag(tmp_path, content), *argv)


@pytest.fixture
def faults(load, tmp_path):
    def refused(content, *argv):
        with pytest.raises(ConfigError) as raised:
            load(content, *argv)
        return [fault.removeprefix(f"{tmp_path}/") for fault in raised.value.faults]

    return refused


def test_kubeadms_zeros_and_nulls_mean_the_defaults(load):
    loaded = load(KUBEADM)
    assert loaded.config == options("--kubeconfig=/var/lib/kube-proxy/kubeconfig.conf").config
    assert loaded.warnings == ()


@pytest.mark.parametrize(("written", "value"), [("null", 32768), ("", 32768), ("0", 0), ("7.0", 7)])
def test_a_conntrack_limit_of_null_is_the_default_and_zero_is_kept(load, written, value):
    assert load(f"conntrack:\n  maxPerCore: {written}").config.conntrack.max_per_core == value


@pytest.mark.parametrize("written", ["7s", "7000000000", "7000000000.0"])
def test_the_flush_frequency_may_be_nanoseconds(load, written):
    assert load(f"logging: {{flushFrequency: {written}}}").config.logging.flush_frequency == 7


@pytest.mark.parametrize(
    "content",
    [
        KUBEADM.replace("\n", "\r\n").encode("utf-8-sig"),
        KUBEADM.encode("utf-16"),
        f"\N{BYTE ORDER MARK}{KUBEADM}".encode("utf-16-be"),
        json.dumps(yaml.safe_load(KUBEADM), indent="\t"),
        f"---\n{KUBEADM}---\n",
        f"kind: InitConfiguration\n---\n{KUBEADM}",
    ],
    ids=["windows", "utf-16", "utf-16-be", "json with tabs", "markers", "among other documents"],
)
def test_the_way_a_file_is_saved_makes_no_difference(load, content):
    assert load(content).config == load(KUBEADM).config


def test_text_that_yaml_would_take_for_something_else_stays_text(load):
    config = load("hostnameOverride: no\nbindAddress: 2001:0:0:0:0:0:0:1").config
    assert (config.hostname_override, config.bind_address) == ("no", "2001:0:0:0:0:0:0:1")
    assert config.healthz_bind_address == "[::]:10256"


def test_unknown_and_repeated_fields_are_named_with_their_lines(load, tmp_path):
    loaded = load("mode: ipvs\nmode: nftables\nipvs:\n  strictArp: true")
    assert loaded.config.mode == "nftables"
    assert [warning.removeprefix(f"{tmp_path}/") for warning in loaded.warnings] == [
        "config.conf:4: 'mode' is set twice; the last value is used",
        "config.conf:6: unknown field 'ipvs.strictArp' is ignored; did you mean strictARP?",
    ]


def test_flags_that_the_file_overrides_are_named(load):
    loaded = load(
        "", "--masquerade-all", "--kubeconfig=/k", "--hostname-override=n", "-v=2", "--master=m"
    )
    assert loaded.warnings == (
        "--config overrides these flags, so they are ignored: --masquerade-all, --kubeconfig",
    )
    assert not loaded.settings.masquerade_all
    assert (loaded.node_name, loaded.config.logging.verbosity, loaded.master) == ("n", 2, "m")


def test_wrong_types_and_wrong_values_are_reported_together(faults):
    content = "iptables:\n  syncPeriod: 30\n  masqueradeBit: 32\nnodePortAddresses: primary"
    assert faults(content, "-v=-1") == [
        "config.conf:4: iptables.syncPeriod: '30' is not a duration such as 500ms, 30s or 1h30m",
        "config.conf:6: nodePortAddresses: expected a list, such as [a, b]",
        "--v: must not be negative",
        "config.conf:5: iptables.masqueradeBit: 32 is not between 0 and 31",
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "found nothing"),
        ("apiVersion: v1\nkind: ConfigMap", "found apiVersion 'v1' and kind 'ConfigMap'"),
        ("ipvs:\n\tscheduler: lc", "a tab is used"),
        ("mode:\N{NO-BREAK SPACE}ipvs\nportRange: ''", "replace the no-break spaces"),
        (f"```yaml\n{HEADER}```", "remove the Markdown fence"),
        (HEADER.encode() + b"# caf\xe9", "config.conf:3: not UTF-8"),
        ("mode: \0", "not valid YAML"),
        ("ipvs: {<<: 1}", "config.conf:3: '<<' takes a mapping"),
        ("mode: " + "[" * 500_000, "nest"),
        ("#" * 2**20, "at most 1 MiB"),
        ("mode: " + "[" * 33 + "]" * 33, "nested more than 32"),
        ("a: &a {b: 1, c: 1}\nlogging: {vmodule: [" + "*a," * 9000 + "]}", "over 1000 unknown"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_an_unreadable_file_is_refused_with_its_cause(faults, content, cause):
    (fault,) = faults(content)
    assert cause in fault


def test_aliases_cannot_multiply_the_work(faults):
    levels = "".join(f"a{n}: &a{n} {{<<: [*a{n - 1}, *a{n - 1}]}}\n" for n in range(1, 30))
    assert "aliases expand" in faults(f"a0: &a0 {{scheduler: lc}}\n{levels}ipvs: *a29")[0]


_SCRAPS = ["[[a]]", "[null]", "{a: {}}", "{[a]: 1}", "-1", "1e99", "'\\'", "*x", '"\\0"']


@pytest.mark.parametrize("scrap", _SCRAPS)
def test_any_value_in_any_field_is_taken_or_refused_without_a_crash(load, scrap):
    for path, _, _ in fields_of(KubeProxyConfiguration()):
        *parents, name = path.split(".")
        content = (
            "".join(f"{parent}: {{" for parent in parents) + f"{name}: {scrap}" + "}" * len(parents)
        )
        try:
            layout = file_layout(load(content).config)
        except ConfigError as error:
            assert "config.conf" in str(error)  # noqa: PT017
        else:
            assert file_layout(load(to_yaml(layout)).config) == layout


def test_an_edit_is_a_change_but_a_rewrite_of_the_same_content_is_not(load, tmp_path):
    loaded = load(HEADER)
    for harmless in (b"", HEADER):
        config_flag(tmp_path, harmless)
        assert not config_file_changed(loaded)
    config_flag(tmp_path, "mode: ipvs")
    assert config_file_changed(loaded)


def test_a_config_map_update_warns_once_and_is_no_change(tmp_path, caplog):
    for version, content in (("old", ""), ("new", "mode: ipvs")):
        (tmp_path / version).mkdir()
        config_flag(tmp_path / version, content)
    link = tmp_path / "data"
    link.symlink_to("old")
    loaded = options(f"--config={link}/config.conf")
    link.unlink()
    link.symlink_to("new")
    (tmp_path / "old/config.conf").unlink()
    assert [config_file_changed(loaded), config_file_changed(loaded)] == [False, False]
    assert caplog.text.count("restart to apply it") == 1
