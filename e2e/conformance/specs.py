"""Lists the specs, says why some are left out, and runs one."""

import re
import subprocess
import tempfile
from enum import StrEnum
from pathlib import Path
from xml.etree import ElementTree

from e2e import sandbox
from e2e.conformance.build import SUITE

# The first reason whose pattern is found in a spec's name leaves it out.
EXCLUSIONS = {
    "it reaches for the internet": r"Internet connection",
    "it tests DNS": r"\] (DNS|ClusterDns)|PerformanceDNS|to ExternalName",
    "it tests NetworkPolicy": r"\] NetworkPolicy",
    "it tests Ingress": r"\] (Ingress|Loadbalancing: L7)",
    "it tests a cloud's own firewall or load balancer": (
        r"\] Firewall rule|standard-tier|internal type load|LB health check|cleanup finalizer"
    ),
    "it needs SCTP sockets, which the lab has only in its emulated VM": r"SCTPConnectivity",
    "it needs SSH to a node, and a chain that kubelets no longer make": r"recreate its iptables",
    "it fails if the API server really stops, which deleting its pod doesn't do elsewhere": (
        r"restarting apiserver"
    ),
    "it skips itself on every cluster": r"pod-Service\(hostNetwork\): udp",
    "it tests the API server, a controller or the pod network, and meets no proxy": (
        r"\] (EndpointSlice|Proxy version|NoSNAT|Networking IPerf|Service endpoints latency)"
        r"|static URL paths|secure master|listing all namespaces|lifecycle of an Endpoint"
        r"|NodePort collisions|NodePort out-of-range|serve (a basic|multiport) endpoint"
        r"|SCTP HostPort"
        r"|DualStackAlphaFeature\] \[LinuxOnly\] should "
    ),
}
# Where this proxy follows a later release: the end of the spec's name, and how it then fails.
_OUTDATED = {"implement service.kubernetes.io/headless": "waiting for service to be down timed out"}
# These skip themselves but on certain clouds, though all that they need is a load balancer.
_CLOUDS = {"ESIPP \\[": "gce", "source ranges": "gce", "change the type and ports": "aws"}
_FLAGS = (
    *("-provider=skeleton", "-num-nodes=2", "-e2e-verify-service-account=false"),
    *("-disable-log-dump", "-dump-logs-on-failure=false", "-ginkgo.noColor", "-ginkgo.v"),
)


class Result(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    OUTDATED = "failed where later releases changed the spec"
    SKIPPED = "skipped itself"
    TIMED_OUT = "timed out"


def all_specs() -> list[str]:
    with tempfile.NamedTemporaryFile(dir=sandbox.SCRATCH) as report:
        command = [str(SUITE), *_FLAGS, "-ginkgo.dryRun", f"-report={report.name}"]
        subprocess.run([*command, "-kubeconfig=unused"], check=True, capture_output=True)
        return sorted(case.attrib["name"] for case in _cases(report.name))


def exclusion(spec: str, mode: str) -> str | None:
    if mode != "iptables" and "Service with SCTP ports" in spec:
        return "it reads iptables' rules, and skips itself in any other mode"
    return next((why for why, pattern in EXCLUSIONS.items() if re.search(pattern, spec)), None)


def schedule(specs: list[str]) -> tuple[list[str], list[str]]:
    """Those that may run together, slowest first, and those that need the cluster to themselves."""
    alone = [spec for spec in specs if re.search(r"\[(Disruptive|Serial)\]", spec)]
    together = [spec for spec in specs if spec not in alone]
    return sorted(together, key=_is_slow, reverse=True), alone


def _is_slow(spec: str) -> bool:
    return "[Slow]" in spec or spec.endswith(tuple(_OUTDATED))


def is_outdated(spec: str, log: str) -> bool:
    """Whether it failed in just the way that this proxy means it to."""
    return any(spec.endswith(name) and failure in log for name, failure in _OUTDATED.items())


def run_spec(spec: str, kubeconfig: Path, log: Path, seconds: int) -> Result:
    cloud = next((name for pattern, name in _CLOUDS.items() if re.search(pattern, spec)), None)
    with log.open("w") as output, tempfile.NamedTemporaryFile(dir=sandbox.SCRATCH) as report:
        command = [
            *(str(SUITE), *_FLAGS, f"-kubeconfig={kubeconfig}", f"-report={report.name}"),
            *(f"-ginkgo.focus={re.escape(spec)}$", f"-cloud={cloud or 'skeleton'}"),
        ]
        try:
            status = subprocess.call(command, stdout=output, stderr=output, timeout=seconds)
        except subprocess.TimeoutExpired:
            return Result.TIMED_OUT
        return judge(spec, status, report.name)


def judge(spec: str, status: int, report: str | Path) -> Result:
    """Neither is enough alone: a skip exits with 0, and an interrupted spec is reported passed."""
    if status:
        return Result.FAILED
    ran = [case.attrib["name"] for case in _cases(report) if case.find("skipped") is None]
    return Result.PASSED if ran == [spec] else Result.SKIPPED


def _cases(report: str | Path) -> list[ElementTree.Element]:
    return ElementTree.parse(report).findall("testcase")
