"""`python -m simulator.tour`: sends scapy packets through the example cluster, and shows where."""

from collections.abc import Iterator

from rich.text import Text
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.inet6 import IPv6

from proxy.net import format_address
from proxy.settings import Settings
from simulator.cli import tolerate_any_encoding
from simulator.inputs import EXAMPLE_CLUSTER, load_cluster
from simulator.model.outcome import Verdict
from simulator.network.topology import uplink_addresses
from simulator.resolve.frontends import cluster_ips
from simulator.running.simulation import Simulation
from simulator.views.exchange import connection_of
from simulator.views.packets import ScapyPacket
from simulator.views.story import Ending, tell
from simulator.views.text import VERDICT_STYLES, emit, styled

_CUSTOMER, _OFFICE = "203.0.113.50", "203.0.113.5"
_STOREFRONT, _ADMIN = "198.51.100.10", "198.51.100.11"


def main() -> None:
    tolerate_any_encoding()
    cluster = load_cluster([EXAMPLE_CLUSTER])
    simulation = Simulation(cluster, Settings(cluster_cidrs=cluster.pod_cidrs))
    size = f"{len(cluster.services)} Services on {len(cluster.nodes)} nodes"
    lines = [styled((f"Packets through the nftables rules of {size}", "bold"))]
    for title, packet, via in _stops(simulation):
        lines += [Text(), *_visit(simulation, title, packet, via)]
    command = f"kube-proxy-sim trace -f {EXAMPLE_CLUSTER} --from pod/shop/storefront-0"
    lines += [Text(), styled("Try: ", (f"{command} --to svc/shop/cart:7070 --verbose", "cyan"))]
    emit(Text("\n").join(lines))


def _stops(simulation: Simulation) -> Iterator[tuple[str, ScapyPacket, str | None]]:
    cluster = simulation.cluster
    pod, pod6 = map(format_address, cluster.pods["shop/storefront-0"].addresses)
    cart, cart6 = map(format_address, cluster_ips(cluster.services["shop/cart"]))
    fronts = {pod.node for key, pod in cluster.pods.items() if key.startswith("shop/storefront")}
    busy, idle = min(fronts), min(cluster.nodes.keys() - fronts)
    node = format_address(uplink_addresses(cluster.nodes[idle])[0])
    local = "externalTrafficPolicy=Local"
    yield "ClusterIP", IP(src=pod, dst=cart) / TCP(sport=40000, dport=7070), None
    yield "ClusterIP, IPv6", IPv6(src=pod6, dst=cart6) / TCP(sport=40000, dport=7070), None
    query = IP(src=pod, dst="10.96.0.10") / UDP(sport=40000, dport=53)
    yield "ClusterIP, internalTrafficPolicy=Local", query, None
    yield "NodePort", IP(src=_CUSTOMER, dst=node) / TCP(sport=40000, dport=30090), None
    admin = TCP(sport=40000, dport=443)
    yield "LoadBalancer", IP(src=_OFFICE, dst=_ADMIN) / admin, idle
    yield "LoadBalancer, from another network", IP(src=_CUSTOMER, dst=_ADMIN) / admin, idle
    shopping = IP(src=_CUSTOMER, dst=_STOREFRONT) / TCP(sport=40000, dport=80)
    yield f"{local}, at a node with an endpoint", shopping, busy
    yield f"{local}, at a node without", shopping, idle


def _visit(
    simulation: Simulation, title: str, packet: ScapyPacket, via: str | None
) -> Iterator[Text]:
    story = tell(simulation, simulation.resolver.probe_like(*connection_of(packet), via))
    yield styled((title, "bold cyan"), "  ", (packet.summary(), "dim"))
    yield styled(f"  {story.client} → {story.frontend}")
    for ending in story.endings:
        yield _ending(ending)


def _ending(ending: Ending) -> Text:
    outcome = ending.outcome
    verdict = (outcome.verdict.value, VERDICT_STYLES[outcome.verdict])
    if outcome.verdict is not Verdict.DELIVERED or ending.server is None:
        return styled(f"{ending.share:>9} ", verdict, f"    {ending.reason}")
    path = " → ".join([*map(str, ending.request), ending.server.name])
    return styled(f"{ending.share:>9} ", verdict, f"  {path}", (f", sees {outcome.source}", "dim"))
