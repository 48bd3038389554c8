"""The simulator on Windows' Python, whose pipes have a legacy code page."""

import json

from e2e.lab.objects import endpoint, endpoint_slice, service
from e2e.windows.bed import PYTHON

SIMULATOR = PYTHON, "-m", "simulator.cli"


def test_a_trace_of_a_live_mixed_cluster_goes_through_a_pipe(wine, control_plane):
    control_plane.api.apply(
        service("web", "10.96.0.10"), endpoint_slice("web", [endpoint("10.244.2.11", "node-2")])
    )
    words = r"trace -v --kubeconfig C:\admin.kubeconfig --from node/node-1 --to svc/web:80"

    status, output = wine.run(*SIMULATOR, *words.split())

    assert status == 0, output
    assert "192.168.0.1:40000 -> 10.244.2.11:8080" in output
    assert "(kernelspace)" in output


def test_the_other_commands_read_files(wine):
    words = r"verify -q -o json -f examples\cluster.yaml --proxy-mode kernelspace"
    status, output = wine.run(*SIMULATOR, *words.split())
    assert (status, json.loads(output)["suites"][0]["mode"]) == (0, "kernelspace"), output

    status, output = wine.run(*SIMULATOR, "check", r"examples\mistakes.yaml")
    assert (status, r"examples\mistakes.yaml:22: error" in output) == (1, True), output

    words = "diff -f examples/cluster.yaml --then --proxy-mode kernelspace"
    status, output = wine.run(*SIMULATOR, *words.split())
    assert (status, "rejected -> unreachable" in output) == (1, True), output
