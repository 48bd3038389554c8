"""What a delivery leaves unproven. Simulated pods answer on every port, and real ones don't."""

from collections.abc import Iterator

from proxy.net import Transport, format_address
from simulator.inputs.wording import some_of
from simulator.model.cluster import Pod
from simulator.model.outcome import Action, Hop, Outcome, Verdict, assumption
from simulator.model.pods import Basis
from simulator.policy.foreign import ForeignPolicies
from simulator.policy.reading import policy_objects
from simulator.running.simulation import Simulation


def caveats_about(simulation: Simulation, protocol: Transport, outcome: Outcome) -> Iterator[str]:
    if outcome.verdict is not Verdict.DELIVERED:
        return
    arrival = next(hop for hop in outcome.hops if hop.action is Action.RECEIVE)
    number = arrival.header.destination_port
    wanted = f"{number}/{protocol.name}"
    pod = receiver(simulation, protocol, arrival)
    if simulation.plugin is None:
        yield from _unapplied(simulation, outcome.hops[0].place, pod.key if pod else "")
    yield from _namesakes(simulation, outcome)
    if pod is None:
        wiring = simulation.network.wiring.get(arrival.node)
        if wiring and wiring.is_real:
            if protocol not in wiring.fabric.sockets:
                yield assumption(f"a program on {arrival.node} listens on {wanted}", "`ss -lntu`")
        elif not arrival.place:
            yield f"the input doesn't show whether anything there listens on {wanted}"
    elif pod.basis is Basis.ENDPOINT:
        yield f"the input lacks this pod, so it doesn't show whether it listens on {wanted}"
    elif not any((port.number, port.protocol) == (number, protocol.name) for port in pod.ports):
        yield f"the pod declares {declared_ports(pod)}, so it may not listen on {wanted}"


def _namesakes(simulation: Simulation, outcome: Outcome) -> Iterator[str]:
    """IPVS mode puts a Service's addresses on every node, even one that is another node's."""
    crossed = dict.fromkeys(hop.node for hop in outcome.hops if hop.node)
    size = len(outcome.hops[0].header.source)
    for address, owner in simulation.network.nodes.items() if len(crossed) > 1 else ():
        if owner in crossed and len(address) == size:
            for node in crossed:
                if node != owner and simulation.host(node).is_local(address):
                    yield (
                        f"{node} also holds {owner}'s address {format_address(address)}, so this "
                        f"may stop working when {owner} next looks up {node}'s link address"
                    )


def _unapplied(simulation: Simulation, *pods: str) -> Iterator[str]:
    client, server = (key.partition("/")[0] for key in pods)
    policies = policy_objects(simulation.cluster)
    if keys := [each.key for each in policies if each.namespace in (client, server)]:
        yield f"NetworkPolicy is not applied here, and may change this: {some_of(keys)}"
    yield from ForeignPolicies(simulation.cluster).caveats(client, server, is_allowed=True)


def declared_ports(pod: Pod) -> str:
    ports = [f"{p.number}/{p.protocol}" + (p.name and f" ({p.name})") for p in pod.ports]
    return f"only {some_of(ports, 6)}" if ports else "no ports"


def receiver(simulation: Simulation, protocol: Transport, arrival: Hop) -> Pod | None:
    """On a node's address, it is the pod that declares the port, or that a slice names for it."""
    cluster, (address, port) = simulation.cluster, arrival.header[2:]
    if not arrival.node:
        return cluster.pods.get(arrival.place)
    if claim := simulation.network.claim_on(arrival.node, protocol, address, port):
        return cluster.pods[claim.pod]
    for key, endpoint_slice in cluster.slices.items():
        if any(each.port == port for each in endpoint_slice.ports or ()):
            document = cluster.documents.get(("EndpointSlice", key), {})
            for endpoint in document.get("endpoints") or ():
                name = (endpoint.get("targetRef") or {}).get("name")
                pod = cluster.pods.get(f"{endpoint_slice.metadata.namespace}/{name}")
                if pod and address in pod.addresses:
                    return pod
    return None
