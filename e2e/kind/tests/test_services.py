"""Real pods behind real Services, in each mode, held to what the simulator says of the cluster."""

import sys

import pytest
import yaml

from e2e.kind import proxies as installer
from e2e.kind import workloads
from e2e.kind.commands import run
from e2e.kind.manifests import FOLDERS
from e2e.kind.traffic import load_balancer, lossless_traffic
from simulator import SimulatedCluster, Verdict

# With two endpoints, the odds of missing one are 2 in a million.
CONNECTIONS = 20
ENDINGS = {Verdict.REJECTED: "rejected", Verdict.DROPPED: "silent", Verdict.UNREACHABLE: "silent"}


@pytest.fixture(scope="module", params=[*FOLDERS, "kubeadm"])
def proxies(request, cluster, api, image, services):
    """Each takes over from the one before."""
    if request.param == "kubeadm":
        return installer.deploy_in_kubeadms_daemon_set(cluster, api, image)
    return installer.deploy(cluster, api, image, request.param)


def simulate(proxies, folder):
    snapshot, config = folder / "snapshot.json", folder / "config.conf"
    kubeconfig = f"--kubeconfig={proxies.cluster.kubeconfig}"
    run(sys.executable, "-m", "simulator.cli", "snapshot", kubeconfig, snapshot)
    # kubeadm's names no mode, which the simulator would take for nftables.
    config.write_text(yaml.safe_dump(yaml.safe_load(proxies.config) | {"mode": proxies.mode}))
    return SimulatedCluster(snapshot, flags=[f"--config={config}"])


def frontends(service, nodes, client):
    for port in service.spec.ports:
        if not client.via:
            yield service.spec.cluster_ip, port.port, port.protocol
        for ingress in service.status.load_balancer.ingress or ():
            yield ingress.ip, port.port, port.protocol
        for node in nodes if port.node_port else ():
            if client.via in (None, node.name):
                yield node.address, port.node_port, port.protocol


def predict(simulation, client, address, port, protocol):
    outcomes = simulation.trace(client.name, f"{address}:{port}", via=client.via, protocol=protocol)
    return {ENDINGS.get(each.verdict, f"{each.destination} {each.source}") for each in outcomes}


def test_connections_end_as_the_simulator_predicts(
    proxies, services, nodes, insiders, outsiders, tmp_path
):
    simulation = simulate(proxies, tmp_path)
    predicted, seen = {}, {}
    for client in [*insiders, *outsiders]:
        cases = {
            (name, *frontend): predict(simulation, client, *frontend)
            for name, service in services.items()
            for frontend in frontends(service, nodes, client)
        }
        targets = [(*case[1:], CONNECTIONS if len(ends) > 1 else 1) for case, ends in cases.items()]
        for case, endings in zip(cases, client.probe(targets), strict=True):
            predicted[client.name, *case], seen[client.name, *case] = cases[case], endings
    assert seen == predicted

    # Agreement would also hold if both were wrong.
    for (_, name, *_), endings in seen.items():
        if name == "empty":
            assert endings == {"rejected"}
        elif name != "local":
            assert len({ending.split()[0] for ending in endings}) == len(nodes)


def test_a_local_policy_keeps_the_clients_address(proxies, api, services, outsiders):
    [solo] = api.pods(workloads.NAMESPACE, "app=solo")
    [client] = (each for each in outsiders if each.via == solo.spec.node_name)
    local, balanced = client.probe(
        [(load_balancer(services[name]), 80, "TCP", 1) for name in ("local", "balanced")]
    )
    assert local == {f"{solo.status.pod_ip}:8080 {client.name}"}
    assert balanced.pop().split()[1] != client.name


def test_a_rolling_update_of_the_backends_loses_nothing(
    proxies, api, services, insiders, outsiders
):
    def backends():
        return {pod.status.pod_ip for pod in api.pods(workloads.NAMESPACE, "app=web")}

    old = backends()
    with lossless_traffic(services, insiders, outsiders) as reached:
        api.restart(workloads.NAMESPACE, "web")
    new = backends()
    assert not old & new
    assert reached == old | new


def test_a_rolling_restart_of_the_proxies_loses_nothing(proxies, services, insiders, outsiders):
    old = {pod.metadata.uid for pod in proxies.pods()}
    with lossless_traffic(services, insiders, outsiders):
        proxies.restart()
    for pod in proxies.pods():
        assert pod.metadata.uid not in old
        assert pod.status.container_statuses[0].restart_count == 0
        assert [line for line in proxies.api.log(pod).splitlines() if line[0] in "EF"] == []
