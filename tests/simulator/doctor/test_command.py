"""The watcher, the proxy's own words, and the manual. Nothing here reads this machine."""

import json
import re
from pathlib import Path

import pytest

from proxy.config.command_line import parse_command_line
from proxy.config.export import configz_layout
from proxy.config.options import load_options
from proxy.status.http import Request
from simulator.check.codes import NODE_CODES
from simulator.check.outputs import FORMATS
from simulator.check.suppression import Suppression
from simulator.cli import main
from simulator.doctor.running_proxy import flags_in
from simulator.doctor.watching import Watcher
from tests.support.doctor import Node

ROOT = Path(__file__).parents[3]


@pytest.fixture
def broken():
    node = Node("iptables")
    node.drop_forwarded()
    return node


def page(watcher, path, tells_report=True):
    response = watcher.page(Request("GET", path), tells_report)
    return response.code, response.body.decode()


def test_rounds_are_spaced_to_keep_within_the_cpu_budget(broken):
    costs, cpu = [1, 10], [0]

    def examine():
        cpu[0] += costs.pop(0)
        broken.sleep(4)
        return broken.examine()

    watcher = Watcher(examine, Suppression(), 60, 0.05, broken.now, lambda: cpu[0])
    told = []
    assert [watcher.run_round(told.append) for _ in range(2)] == [56, 196]
    assert len(told) == 1
    assert "kubeproxy_doctor_round_period_seconds 200.0" in page(watcher, "/metrics")[1]


def test_a_round_that_fails_leaves_no_old_findings_standing(broken, capsys):
    def fail():
        raise OSError("nft took too long")

    watcher = Watcher(broken.examine, Suppression(), 60, 1)
    assert page(watcher, "/readyz")[0] == 503
    watcher.run_round(id)
    assert 'findings{code="firewall-drop",severity="error"} 1.0' in page(watcher, "/metrics")[1]
    assert json.loads(page(watcher, "/report")[1])["findings"][0]["code"] == "firewall-drop"
    assert page(watcher, "/report", tells_report=False)[0] == 403
    broken.meanwhile = [fail]
    watcher.run_round(id)
    metrics = page(watcher, "/metrics")[1]
    assert 'rounds_total{result="failed"} 1.0' in metrics
    assert "findings" not in metrics
    assert [page(watcher, path)[0] for path in ("/healthz", "/report")] == [200, 503]
    assert "nft took too long" in capsys.readouterr().err


def test_findings_are_suppressed_and_shown_as_checks_are(broken, tmp_path):
    report = broken.examine().report(Suppression())
    assert report.exit_status == 1
    assert all("firewall-drop" in show(report) for show in FORMATS.values())
    (config := tmp_path / "config.yaml").write_text("ignore: [{code: firewall-*}]")
    report = broken.examine().report(Suppression(config))
    assert (report.exit_status, len(report.suppressed)) == (0, 1)


@pytest.mark.parametrize(
    "flags",
    [
        "--proxy-mode=nftables --cluster-cidr=10.0.0.0/8,fd00::/48 --masquerade-all",
        "--iptables-localhost-nodeports=false --nodeport-addresses=10.0.0.0/8",
        "--proxy-mode=ipvs --detect-local-mode=BridgeInterface --pod-bridge-interface=cbr0",
        "--proxy-mode=iptables --iptables-masquerade-bit=9 --detect-local-mode=NodeCIDR",
        "--feature-gates=PreferSameTrafficDistribution=false",
    ],
)
def test_configz_gives_the_settings_back(flags):
    options = load_options(parse_command_line(flags.split()), "iptables")
    config = configz_layout(options.config)["kubeproxy.config.k8s.io"]
    assert load_options(flags_in(config)).settings == options.settings


def test_an_older_releases_configz_is_read():
    config = {"Mode": "", "ClusterCIDR": "10.0.0.0/8", "IPTables": {"MasqueradeAll": True}}
    settings = load_options(flags_in(config)).settings
    assert (settings.mode, settings.masquerade_all) == ("iptables", True)
    assert list(map(str, settings.cluster_cidrs)) == ["10.0.0.0/8"]


@pytest.mark.parametrize(
    "flag", ["--cpu-budget=0", "--max-probes=9999", "--settle=nan", "--listen=web", "--to-mode=x"]
)
def test_a_bad_flag_is_refused_before_anything_is_read(flag, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["doctor", flag, "--kubeconfig=/nonexistent"])
    assert flag.partition("=")[0] in capsys.readouterr().err.splitlines()[-1]


def test_every_code_is_in_the_manual():
    text = (ROOT / "docs/reference/doctor.md").read_text()
    assert dict(re.findall(r"^\| `([a-z-]+)` \| (.*) \|$", text, re.MULTILINE)) == NODE_CODES
