"""Connections through Services, of which none may fail while a test changes the cluster."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from e2e.kind.clients import Client


def load_balancer(service: Any) -> str:
    return str(service.status.load_balancer.ingress[0].ip)


@contextmanager
def lossless_traffic(
    services: dict[str, Any], insiders: list[Client], outsiders: list[Client]
) -> Iterator[set[str]]:
    """Gives the endpoints that answered, as a set that is filled on leaving."""
    [solo] = (client for client in insiders if client.name.endswith("/solo"))
    addresses = {
        solo: services["cluster-ip"].spec.cluster_ip,
        outsiders[0]: load_balancer(services["balanced"]),
    }
    reached: set[str] = set()
    with ExitStack() as stack:
        streams = [
            stack.enter_context(client.stream([(address, 80, "TCP", 1)]))
            for client, address in addresses.items()
        ]
        yield reached
    endings = [ending for stream in streams for ending in stream]
    lost = [ending for ending in endings if ":8080 " not in ending]
    assert not lost, f"{len(lost)} of {len(endings)} connections failed: {set(lost)}"
    assert len(endings) > 20
    reached.update(ending.partition(":")[0] for ending in endings)
