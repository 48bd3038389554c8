"""The runner of Kubernetes' own specs counts only what ran, and leaves out only what it says."""

import sys

import pytest

from e2e.conformance import specs
from e2e.conformance.patches import PATCHES, Patch
from e2e.conformance.specs import Result, exclusion, is_outdated, judge, run_spec, schedule

SPEC = "[sig-network] Services should work (really) [Slow]"


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ("Networking should provide Internet connection for containers", "internet"),
        ("DNS should provide DNS for services  [Conformance]", "DNS"),
        ("Services should be able to change the type from NodePort to ExternalName", "DNS"),
        ("NetworkPolicy [Feature:SCTPConnectivity] should enforce policy", "NetworkPolicy"),
        ("Networking should function for pod-Service: sctp [Feature:SCTPConnectivity]", "SCTP"),
        ("Services should prevent NodePort collisions", "meets no proxy"),
    ],
)
def test_a_spec_is_left_out_with_its_reason(spec, reason):
    assert reason in exclusion(f"[sig-network] {spec}", "iptables")


@pytest.mark.parametrize(
    "spec",
    [
        "Services should be able to change the type from ExternalName to NodePort",
        "Services should work after restarting kube-proxy [Disruptive]",
        "KubeProxy should set TCP CLOSE_WAIT timeout [Privileged]",
        "[Feature:IPv6DualStackAlphaFeature] [LinuxOnly] Granular Checks: Services should function",
        "Something that nobody has heard of should work",
    ],
)
def test_any_other_spec_runs(spec):
    assert exclusion(f"[sig-network] {spec}", "nftables") is None


def test_the_spec_that_reads_iptables_runs_in_that_mode_alone():
    spec = "[sig-network] SCTP [Feature:SCTP] should create a ClusterIP Service with SCTP ports"
    assert exclusion(spec, "iptables") is None
    assert "iptables" in exclusion(spec, "nftables")


def test_slow_specs_start_first_and_disruptive_ones_run_alone():
    together, alone = schedule(["a", "b [Disruptive]", "c [Slow]", "d [Slow][Serial]"])
    assert together == ["c [Slow]", "a"]
    assert alone == ["b [Disruptive]", "d [Slow][Serial]"]


@pytest.mark.parametrize(
    ("status", "ran", "result"),
    [
        (0, [SPEC], Result.PASSED),
        (1, [SPEC], Result.FAILED),
        (-9, [SPEC], Result.FAILED),
        (0, [], Result.SKIPPED),
        (0, ["another"], Result.SKIPPED),
    ],
)
def test_a_spec_passes_only_if_it_ran_and_exited_well(tmp_path, status, ran, result):
    cases = [
        f'<testcase name="{name}">{"" if name in ran else "<skipped/>"}</testcase>'
        for name in (SPEC, "another")
    ]
    report = tmp_path / "report.xml"
    report.write_text(f"<testsuite>{''.join(cases)}</testsuite>")
    assert judge(SPEC, status, report) is result


def test_only_the_intended_failure_of_an_outdated_spec_is_excused():
    spec = "[sig-network] Services should implement service.kubernetes.io/"
    failure = "FAIL: waiting for service to be down timed out"
    assert is_outdated(f"{spec}headless", failure)
    assert not is_outdated(f"{spec}headless", "FAIL: service verification failed")
    assert not is_outdated(f"{spec}service-proxy-name", failure)


@pytest.mark.skipif(sys.platform == "win32", reason="the suite here is a shell script")
def test_a_spec_that_hangs_is_ended(tmp_path, monkeypatch):
    suite = tmp_path / "suite"
    suite.write_text("#!/bin/sh\nexec sleep 60\n")
    suite.chmod(0o755)
    monkeypatch.setattr(specs, "SUITE", suite)
    monkeypatch.setattr("e2e.sandbox.SCRATCH", tmp_path)
    assert run_spec(SPEC, tmp_path / "kubeconfig", tmp_path / "log", 0) is Result.TIMED_OUT


def test_a_patch_may_be_applied_again():
    patch = Patch("a.go", r"old\(\)", "new()", "old")
    assert patch.applied_to(patch.applied_to("x := old()")) == "x := new()"


def test_no_suite_is_built_that_would_reach_for_the_internet():
    [patch] = [each for each in PATCHES if each.sign == "http.Get"]
    hook = "\n\tginkgo.BeforeEach(func() {\n\t\thttp.Get(page)\n\t})\n"
    assert patch.applied_to(f"before\n{hook}\tafter") == "before\n\tafter"
    with pytest.raises(SystemExit, match=r"networking\.go has changed"):
        patch.applied_to(f"{hook}\thttp.Get(elsewhere)\n")


def test_a_spec_is_made_to_heed_the_error_that_it_threw_away():
    [patch] = [each for each in PATCHES if each.file.endswith("dual_stack.go")]
    heeded = "\terr := config.DialOne(a)\n"
    patched = patch.applied_to(f"\tconfig.DialTwo(b, c())\n{heeded}")
    assert patched == f"\tframework.ExpectNoError(config.DialTwo(b, c()))\n{heeded}"
