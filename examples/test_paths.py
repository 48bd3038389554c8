"""Paths as assertions, as you would keep them beside your own manifests."""

from pathlib import Path

from simulator import SimulatedCluster

HERE = Path(__file__).parent


def test_a_terminating_pod_gets_no_new_connections():
    cluster = SimulatedCluster(HERE / "cluster.yaml")
    cluster.assert_reaches("node/node-b", "svc/default/api:80", "pod/default/api-6d5f9-b2x4q")


def test_the_change_keeps_the_clients_address():
    cluster = SimulatedCluster(HERE / "cluster.yaml", HERE / "change.yaml")
    cluster.assert_reaches("203.0.113.9", "10.0.1.10:31080", masqueraded=False)
