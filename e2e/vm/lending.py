"""Lends the guest an etcd and an API server that run at full speed, outside the emulator.

One cable joins the host's sandbox to the guest's. Neither has any other link.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from e2e import sandbox
from e2e.lab.control_plane import ADMIN_TOKEN, API_ADDRESS, PROXY_TOKENS, ControlPlane
from e2e.lab.namespace import Namespace
from e2e.vm.machine import FIRST_NAMESPACE

_CERTIFICATE = "KUBE_LENT_CERTIFICATE"
_GUEST_ADDRESS = "198.19.255.3"


@contextmanager
def lend(control_plane: ControlPlane) -> Iterator[list[str]]:
    """On the host, in a sandbox. It gives the QEMU options that plug the guest in."""
    control_plane.host.ip(
        [
            "tuntap add guest mode tap",
            "link set guest up",
            f"route add default via {_GUEST_ADDRESS} dev guest onlink",
        ]
    )
    os.environ[_CERTIFICATE] = control_plane.certificate.read_text()
    tap = "tap,id=cable,ifname=guest,script=no,downscript=no"
    try:
        yield ["-netdev", tap, "-device", "virtio-net-pci,netdev=cable,romfile="]
    finally:
        del os.environ[_CERTIFICATE]
        control_plane.host.ip(["link delete guest"])


def is_borrowing() -> bool:
    return _CERTIFICATE in os.environ


def open_control_plane() -> ControlPlane:
    return _Borrowed() if is_borrowing() else ControlPlane()


class _Borrowed(ControlPlane):
    """It serves and is emptied like any other, but can't be stopped, restarted or bulk loaded."""

    def __init__(self) -> None:
        self.host = Namespace.current("control plane")
        self._plug_in()
        self.folder = Path(tempfile.mkdtemp(dir=sandbox.SCRATCH))
        self.certificate = self.folder / "tls.crt"
        self.certificate.write_text(os.environ[_CERTIFICATE])
        self.kubeconfig = self._write_kubeconfig("proxy", {"token": PROXY_TOKENS[0]})
        self.admin_kubeconfig = self._write_kubeconfig("admin", {"token": ADMIN_TOKEN})
        self.api = self.new_client()

    def reset(self) -> None:
        self.delete_objects()

    def close(self) -> None:
        self.host.close()

    def _plug_in(self) -> None:
        self.host.run("modprobe", "virtio_net")
        outside = ("nsenter", f"--net={FIRST_NAMESPACE}")
        self.host.run(*outside, "ip", "link", "set", "eth0", "netns", self.host.path)
        # The lab's nodes expect the API server to be their neighbour.
        self.host.set_sysctls({"ipv4/ip_forward": 1, "ipv4/conf/all/proxy_arp": 1})
        self.host.ip(
            [
                "link set eth0 up",
                f"address add {_GUEST_ADDRESS}/32 dev eth0",
                f"route add {API_ADDRESS} dev eth0",
            ]
        )
