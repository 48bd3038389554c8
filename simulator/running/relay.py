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
        choices = self._ports[number].choices(branch.read(self._pins, number), now)
        endpoint = choices[branch.choose(len(choices))]
        branch.write(self._pins, number, Pin(endpoint, now))
        return endpoint
