"""A namespace whose own addresses are the clients and the endpoints, with a proxy's loop on it."""

import socket
import subprocess

from fakes.clock import FakeClock
from proxy.kernel.linux import LinuxKernel
from tests.support.loop_rig import LoopRig
from tests.support.planning import endpoints, service

_NETWORK = """
link set lo up
link add near up type veth peer far
address add 192.0.2.1/24 dev near
route add default dev near
route add local 10.244.2.0/24 dev near
route add local 100.64.0.0/10 dev near
"""


class LoneNode:
    """Make it inside a network namespace of the test's own."""

    def __init__(self, mode, *flags):
        subprocess.run(["ip", "-batch", "-"], input=_NETWORK, text=True, check=True)
        self._flags = f"--proxy-mode={mode}", *flags
        self.server = socket.create_server(("", 8080), backlog=1024)
        self.restart()

    def restart(self):
        self.rig = LoopRig(*self._flags, kernel=LinuxKernel(), clock=FakeClock())

    def endpoints_met(self, client, address, times=12):
        return {self._connect(client_address(client), address) for _ in range(times)}

    def events(self, reason):
        return [each.key for each in self.rig.events if each.reason == reason]

    def _connect(self, client, address):
        with (
            socket.create_connection((address, 80), 5, (client, 0)),
            self.server.accept()[0] as end,
        ):
            return end.getsockname()[0]


def client_address(number):
    return socket.inet_ntoa((0x64400001 + number).to_bytes(4))


def sticky(name, address):
    pods = [f"10.244.2.{n}" for n in range(1, 9)]
    return service(name, address, sessionAffinity="ClientIP"), endpoints(name, *pods)
