"""A cluster in which some nodes run on their dumps, and the others on the simulated proxy."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from proxy.cluster.objects import Node, NodeAddress, NodeStatus
from proxy.net import Address, format_address
from proxy.settings import Settings
from simulator.dumps import clues
from simulator.dumps.dump import Dump
from simulator.dumps.host import set_up
from simulator.dumps.interface_names import guess_names
from simulator.inputs.wording import some_of
from simulator.model.cluster import Cluster, InputError
from simulator.model.outcome import assumption
from simulator.network.topology import lay_out, pod_interface, uplink_addresses
from simulator.network.wiring import Wiring
from simulator.resolve.names import find
from simulator.running.simulation import Simulation


def simulate_dumps(
    cluster: Cluster, settings: Settings, dumps: Mapping[str, Dump], rules_only: bool = False
) -> Simulation:
    """It takes the dumps' kernels over. What it has to assume joins the cluster's assumptions."""
    real = {name: _wiring(dump, name, settings) for name, dump in dumps.items()}
    simulation = Simulation(cluster, settings, network=lay_out(cluster, settings, real, rules_only))
    for name, dump in dumps.items():
        host = simulation.install(name, dump.kernel)
        cluster.assumptions += [*dump.assumptions, *dump.gaps, *set_up(host, dump)]
    return simulation


def place(dumps: Sequence[Dump], cluster: Cluster, settings: Settings) -> dict[str, Dump]:
    """Find each dump's node. One that has none of the dump's addresses is given them."""
    placed: dict[str, Dump] = {}
    for dump in dumps:
        wiring = Wiring(dump.addresses, dump.routes)
        primary = own_addresses(dump)
        addresses = [*primary, *(each.address for each in wiring.addresses)]
        name = _node_of(dump, addresses, cluster, settings)
        if placed.setdefault(name, dump) is not dump:
            raise InputError(f"two dumps are of node {name}; give one node's files to one --dump")
        node = cluster.nodes[name]
        if primary and set(addresses).isdisjoint(uplink_addresses(node)):
            cluster.nodes[name] = with_addresses(node, primary)
            listed = some_of([*map(format_address, primary)])
            cluster.assumptions.append(f"Node {name} has the addresses in its dump: {listed}.")
    return placed


def own_addresses(dump: Dump) -> list[Address]:
    """Those that the node is known by, as far as anything tells."""
    shown = Wiring(dump.addresses, dump.routes).primary_addresses()
    return dump.given_addresses or shown or clues.node_port_addresses(dump)


def _wiring(dump: Dump, node: str, settings: Settings) -> Wiring:
    wiring = Wiring(dump.addresses, dump.routes, dump.fabric, dump.sysctls)
    guess_names(wiring, dump, node, pod_interface(settings))
    if wiring.shows_addresses:
        held = {each.address for each in wiring.addresses}
        wiring.hold(wiring.uplink, [each for each in dump.given_addresses if each not in held])
    wiring.caveats = [assumption(_as_clause(gap)) for gap in dump.gaps]
    return wiring


def _as_clause(sentence: str) -> str:
    first = sentence[0] if sentence[1].isupper() else sentence[0].lower()
    return first + sentence[1:].removesuffix(".")


def with_addresses(node: Node, addresses: Sequence[Address]) -> Node:
    entries = tuple(NodeAddress("InternalIP", format_address(each)) for each in addresses)
    return replace(node, status=NodeStatus(entries))


def _node_of(dump: Dump, addresses: list[Address], cluster: Cluster, settings: Settings) -> str:
    if dump.node:
        find("node", dump.node, cluster.nodes)
        return dump.node
    if dump.host_name in cluster.nodes:
        return dump.host_name
    network = lay_out(cluster, settings)
    for owners in (
        map(network.nodes.get, addresses),
        map(network.node_of_pod, addresses),
        cluster.nodes,
    ):
        if len(names := set(filter(None, owners))) == 1:
            return names.pop()
    files, nodes = some_of(dump.files), some_of(cluster.nodes)
    raise InputError(f"{files}: nothing tells whose dump this is; use --dump NODE=FILE ({nodes})")
