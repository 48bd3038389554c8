"""The corners of netfilter that the walk models behave so on a real kernel."""

from contextlib import closing

import pytest

from e2e.lab.network import Network
from e2e.lab.probing import send_all
from proxy.kernel.linux import LinuxKernel
from tests.support.netfilter_cases import CASES, cluster


@pytest.fixture(scope="module")
def network():
    with closing(Network(cluster())) as network:
        yield network


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_linux_agrees(network, case):
    node = network.nodes["node-1"]
    node.run("nft", "flush ruleset")
    with node.entered():
        case.install(LinuxKernel())
    [outcome] = send_all(network, [case.probe])
    assert (outcome.verdict, outcome.destination, outcome.source) == case.ending
