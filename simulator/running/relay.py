"""The daemon's relay of localhost NodePorts, on a simulated node."""

from proxy.plan.localhost import Pin, RelayedPort, relayed_ports
from proxy.plan.model import Endpoint, Plan
from simulator.walk.branch import Branch


class Relay:
    def __init__(self) -> None:
        self._ports: dict[int, RelayedPort] = {}
        self._pins: dict[int, Pin] = {}

    def follow(self, plan: Plan) -> None:
        services = map(relayed_ports, plan.services.values())
        self._ports = {number: port for ports in services for number, port in ports.items()}
        self._pins = {number: pin for number, pin in self._pins.items() if number in self._ports}

    def choose(self, number: int, branch: Branch, now: float) -> Endpoint | None:
        """None if it doesn't listen on that port."""
        if number not in self._ports:
            return None
        port = self._ports[number]
        choices = port.choices(branch.read(self._pins, number), now)
        weights = port.weights(choices) or [1 / len(choices)] * len(choices)
        likely = {each: weight for each, weight in zip(choices, weights, strict=True) if weight}
        endpoint = list(likely)[branch.choose_weighted(list(likely.values()))]
        branch.write(self._pins, number, Pin(endpoint, now))
        return endpoint
