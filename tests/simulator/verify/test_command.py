import json
from xml.etree import ElementTree

import pytest
import yaml

from proxy.settings import Settings
from simulator.cli import main, progress
from simulator.inputs import EXAMPLE_CLUSTER
from simulator.scenarios.loader import builtin_scenarios, load_scenario
from simulator.verify import verifier
from simulator.verify.oracle.predict import Oracle
from tests.support.scenarios import scenario_text, send, web

EXAMPLE = ("-f", str(EXAMPLE_CLUSTER), "--node", "worker-1")


@pytest.fixture
def verify(capsys):
    def run(*arguments):
        status = main(["verify", "-q", *map(str, arguments)])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def failing(tmp_path):
    path = tmp_path / "story.yaml"
    step = send("dropped") | {"name": "a <b>\x1b[2J name"}
    path.write_text(scenario_text(send("delivered"), step, modes=["nftables", "ipvs"]))
    return path


def test_without_input_the_built_in_scenarios_run(verify):
    status, out, _ = verify("--proxy-mode", "ipvs", "--output", "json")

    suites = [(suite["name"], suite["mode"]) for suite in json.loads(out)["suites"]]
    assert (status, suites) == (
        0,
        [
            (path.stem, "ipvs")
            for path in builtin_scenarios()
            if "ipvs" in load_scenario(path).modes
        ],
    )


def test_a_scenario_runs_in_each_of_its_modes_and_fails_with_status_1(verify, failing):
    status, out, _ = verify("-f", failing)

    assert status == 1
    assert out.splitlines()[:2] == [
        "FAIL  story (nftables): 2 checks",
        r"  step 2 (a <b>\x1b[2J name)",
    ]
    assert out.endswith("4 checks, 2 failures, 0 warnings\n")


def test_junit_has_a_case_for_each_step(verify, failing):
    root = ElementTree.fromstring(verify("-f", failing, "--output", "junit")[1])

    assert (root.get("tests"), root.get("failures"), len(root)) == ("4", "2", 2)
    assert "expected dropped, got delivered to web-1" in root.find(".//failure").text


def test_a_folder_may_hold_scenarios_and_manifests(verify, failing):
    failing.with_name("web.yaml").write_text(yaml.safe_dump(web()))

    _, out, _ = verify("-f", failing.parent, "--proxy-mode", "ipvs", "--output", "json")

    assert [suite["name"] for suite in json.loads(out)["suites"]] == ["story", "cluster"]


def test_warnings_fail_only_on_request(verify):
    mistakes = "-f", EXAMPLE_CLUSTER.parents[2] / "examples/mistakes.yaml"
    status, out, _ = verify(*mistakes)
    strict_status, junit, _ = verify(*mistakes, "--fail-on-warnings", "--output", "junit")

    assert (status, strict_status) == (0, 1)
    assert "[target-port]" in out
    assert ElementTree.fromstring(junit).get("failures") == "2"
    assert verify(*EXAMPLE, "--fail-on-warnings")[0] == 0


def test_a_disagreement_with_the_oracle_gives_status_1(verify, monkeypatch):
    monkeypatch.setattr(verifier, "Oracle", lambda cluster, *_: Oracle(cluster, Settings()))

    status, out, _ = verify(*EXAMPLE, "--output", "json")

    assert status == 1
    assert json.loads(out)["suites"][0]["failures"][0].keys() == {
        "subject",
        "connection",
        "problem",
    }


def test_input_that_would_check_nothing_is_refused(verify, failing, tmp_path):
    empty = tmp_path / "empty.json"
    empty.write_text('{"kind": "ConfigMap", "apiVersion": "v1"}')

    for arguments, message in [
        (("-f", empty), "holds no Service and no scenario"),
        (("-f", failing, "--proxy-mode", "iptables"), "no scenario runs in that proxy mode"),
        (("-f", EXAMPLE_CLUSTER, "--node", "worker1"), "did you mean 'worker-1'"),
    ]:
        status, out, err = verify(*arguments)
        assert (status, out) == (2, "")
        assert message in err


def test_only_a_long_run_on_a_terminal_shows_progress(verify, monkeypatch):
    monkeypatch.setattr(progress, "_FEWEST_WORTH_A_BAR", 2)
    assert verify(*EXAMPLE)[2] == ""

    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")

    assert "Walking" in verify(*EXAMPLE)[2]


def test_a_scenario_with_a_misspelt_version_is_not_passed_over_in_a_folder(tmp_path, capsys):
    (tmp_path / "web.yaml").write_text(json.dumps(web()))
    (tmp_path / "story.yaml").write_text(scenario_text().replace("Version: 1", "version: 1"))

    assert main(["verify", "-f", str(tmp_path)]) == 2
    assert "story.yaml: a scenario file must have `scenarioVersion: 1`" in capsys.readouterr().err


def test_a_failed_step_says_why(tmp_path, capsys):
    (tmp_path / "story.yaml").write_text(scenario_text(endpoints={}, modes=["nftables"]))

    assert main(["verify", "-f", str(tmp_path)]) == 1
    assert "got rejected (Service default/web:http has no endpoints" in capsys.readouterr().out
