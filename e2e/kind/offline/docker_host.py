"""Boots the VM, joins it to the sandbox by a tap device, and fills its Docker with images."""

import os
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread

from e2e import sandbox
from e2e.kind.commands import run
from e2e.kind.offline.disk import Parts
from e2e.lab.waiting import scaled, wait_until
from e2e.vm.image import VmError
from e2e.vm.machine import has_kvm, run_in_vm

ADDRESS = "192.0.2.2"
_DOCKER_PORT, _STOP_PORT = 2375, 2380
_GUEST = Path(__file__).with_name("guest.sh")
_CLOCK_SLOWDOWN = 6
_NODE_SETTINGS = (
    "ENV container=docker",
    "STOPSIGNAL SIGRTMIN+3",
    'ENTRYPOINT ["/usr/local/sbin/entrypoint"]',
)


@contextmanager
def docker_host(disk: Path) -> Iterator[None]:
    """Within it, DOCKER_HOST names the VM. Images and build caches stay on the disk."""
    sandbox.require()
    run("ip", "tuntap", "add", "vm0", "mode", "tap")
    run("ip", "address", "add", "192.0.2.1/24", "dev", "vm0")
    run("ip", "link", "set", "vm0", "up")
    os.environ["DOCKER_HOST"] = f"tcp://{ADDRESS}:{_DOCKER_PORT}"
    # A daemon, so that a VM that hangs ends with us.
    machine = Thread(target=_run_machine, args=[disk], daemon=True)
    machine.start()
    wait_until(lambda: _is_listening(machine), "Docker in the VM")
    try:
        yield
    finally:
        socket.create_connection((ADDRESS, _STOP_PORT), scaled(10)).close()
        machine.join(scaled(60))


def import_images(parts: Parts) -> tuple[str, str, str, str]:
    """The names of the node image, the base, the builder and upstream's kube-proxy."""
    node, base = _import(parts.node, *_NODE_SETTINGS), _import(parts.base)
    return node, base, _build(parts.builder, base), _build(parts.upstream, base)


def _build(context: Path, base: str) -> str:
    name = f"offline:{context.name}"
    run("docker", "build", f"--tag={name}", f"--build-arg=BASE={base}", context)
    return name


def _import(root: Path, *settings: str) -> str:
    name = f"offline:{root.name}"
    if not run("docker", "images", "--quiet", name):
        print(f"Importing {name}", flush=True)
        run("docker", "import", *(f"--change={each}" for each in settings), root, name)
    return name


def _run_machine(disk: Path) -> None:
    # It gets its name back after a clean stop. After any other, the next run makes a new one.
    in_use = disk.replace(disk.with_suffix(".in-use"))
    devices = [
        *("-drive", f"file={str(in_use).replace(',', ',,')},format=raw,if=virtio,cache=unsafe"),
        *("-netdev", "tap,id=link,ifname=vm0,script=no,downscript=no"),
        *("-device", "virtio-net-pci,netdev=link,romfile="),
    ]
    command = ["sh", str(_GUEST), f"{ADDRESS}/24", str(_DOCKER_PORT), str(_STOP_PORT)]
    status = run_in_vm(
        command, seconds=3 * 3600, memory_mb=6144, devices=devices, kernel_options=_slow_clock()
    )
    if status == 0:
        in_use.replace(disk)


def _slow_clock() -> str:
    """Kernel options that overstate the cycle counter's rate, and hide what would correct that.

    At the true pace, an emulated cluster spends its time on timers and misses its own deadlines.
    """
    rate = re.search(r"cpu MHz\s*: (\d+)", Path("/proc/cpuinfo").read_text())
    if has_kvm() or not rate:
        return ""
    return f"tsc_early_khz={int(rate[1]) * 1000 * _CLOCK_SLOWDOWN} hpet=disable pmtmr=0"


def _is_listening(machine: Thread) -> bool:
    if not machine.is_alive():
        raise VmError("the VM ended before Docker had started")
    with suppress(OSError), socket.create_connection((ADDRESS, _DOCKER_PORT), 1):
        return True
    return False
