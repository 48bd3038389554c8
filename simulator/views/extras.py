"""Says where one of a Service's annotations decided a connection's way."""

from collections.abc import Iterator

from proxy.net import format_address
from simulator.inputs.wording import some_of
from simulator.model.outcome import Outcome, Probe
from simulator.model.pods import Basis
from simulator.resolve.owners import Owner
from simulator.running.simulation import Simulation
from simulator.verify.hashes import Pick, pick_in
from simulator.verify.oracle.annotations import Asks
from simulator.verify.oracle.catalog import Frontend, ServedPort
from simulator.verify.oracle.endpoints import local_pool
from simulator.verify.oracle.predict import Oracle


def annotation_notes(
    simulation: Simulation, probe: Probe, owner: Owner | None, outcomes: list[Outcome]
) -> Iterator[str]:
    """On a dump, the rules may be another proxy's, so there the hops must speak for themselves."""
    pick, offer = pick_in(outcomes[0]), owner and owner.offer
    if not (pick and owner and offer) or simulation.network.wiring[pick.node].is_real:
        return
    if simulation.mode_on(pick.node) != simulation.settings.mode:
        return
    asks = offer.asks
    if offer.ranges:
        yield f"port {probe.port} is in the Service's port-ranges, so it stays as it is"
    is_local = Frontend(offer, owner.kind, probe.address, probe.port).is_local
    if asks.local_fallback and is_local and not local_pool(offer.endpoints, pick.node):
        yield f"{pick.node} has no endpoint, so local-fallback lets it use the cluster's"
    if asks.split:
        yield _split(offer, asks, outcomes)
    if asks.balance and not outcomes[1:]:
        yield from _hash(simulation, probe, pick)


def _split(offer: ServedPort, asks: Asks, outcomes: list[Outcome]) -> str:
    reached = {pick.endpoint for pick in map(pick_in, outcomes) if pick}
    groups = {each.group for each in offer.endpoints if each.text in reached}
    shares = [f"{pattern}={share}" for pattern, share in asks.split if share and pattern in groups]
    if not shares:
        return "no pattern of the Service's split has a share and an endpoint to use here"
    if asks.balance:
        return f"the hash picks the split's group too, and this client's is {shares[0]}"
    unused = [pattern for pattern, share in asks.split if share and pattern not in groups]
    lack = f"; {some_of(unused)} can't have a share, for lack of an endpoint to use here"
    return f"the shares follow the Service's split: {', '.join(shares)}{lack * bool(unused)}"


def _hash(simulation: Simulation, probe: Probe, pick: Pick) -> Iterator[str]:
    if not (draw := Oracle(simulation.cluster, simulation.settings).draw(probe)):
        return
    note = (
        f"under source-hash, the address {format_address(pick.client)} picks {pick.endpoint} out "
        f"of {len(draw)} endpoints, as it does on every node that has the same ones"
    )
    if any(pod.basis is Basis.TEMPLATE for pod in simulation.cluster.pods.values()):
        note += "; a real cluster's pods have other addresses, and so may pair otherwise"
    yield note
