"""Boots the VM, runs one command in it, and passes on its output and exit status."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from e2e import sandbox
from e2e.vm.image import CACHE, Image, VmError, prepare_image

# In the guest: the network namespace that it booted in, which has its network devices.
FIRST_NAMESPACE = "/dev/first-network"

_QEMU = "qemu-system-x86_64"
_KERNEL_OPTIONS = (
    "console=ttyS0 quiet loglevel=3 panic=-1 tsc=reliable "
    # The guest has nothing to defend, and each of these defences is slow to emulate.
    "mitigations=off nokaslr init_on_alloc=0 lsm=capability audit=0 cryptomgr.notests "
    # QEMU translates code by its address: at a random one, every process would pay for that anew.
    "norandmaps"
)
_MOUNT_OPTIONS = "trans=virtio,version=9p2000.L,msize=512000,cache=loose"
_BYTECODE = CACHE / "bytecode"
_PACKAGES = ("proxy", "fakes", "simulator", "e2e")
_DAEMON_IMPORTS = "import proxy.main, proxy.daemon.app, pyroute2"
_PROBE = 'ip link add probe type dummy && ipvsadm --list --numeric && "$0" -c "$1"'
_OPEN_SCTP = "from socket import *; socket(AF_INET, SOCK_STREAM, IPPROTO_SCTP)"
_PASSED_ON = re.compile(
    r"LAB_TIME_SCALE|PATH|HOME|LANG|CI|TERM|XDG_CACHE_HOME|(PYTHON|PYTEST|KUBE)\w*"
)


def host_kernel_suffices() -> bool:
    """Whether it has IPVS, the dummy device and SCTP, so that no VM is needed."""
    if os.geteuid() != 0:
        return False
    probe = ["unshare", "--net", "sh", "-c", _PROBE, sys.executable, _OPEN_SCTP]
    return subprocess.run(probe, capture_output=True).returncode == 0


def enter_sandbox(*rehearsals: Sequence[str]) -> None:
    """As `sandbox.enter`, for a program that will boot the VM in there."""
    prepare_image()  # It may need the network, which the sandbox lacks.
    sandbox.enter()
    cache_bytecode(*rehearsals)


def cache_bytecode(*rehearsals: Sequence[str]) -> None:
    """Compile here, where it is ten times quicker. Errors are the guest's to report."""
    compile_ours = [sys.executable, "-m", "compileall", *_PACKAGES]
    for command in (compile_ours, [sys.executable, "-c", _DAEMON_IMPORTS], *rehearsals):
        rehearse(command)


def rehearse(command: Sequence[str]) -> subprocess.CompletedProcess[str]:
    """Run it on the host, so that the guest finds its bytecode."""
    return subprocess.run(command, env=guest_environment(), capture_output=True, text=True)


def run_in_vm(
    command: Sequence[str],
    results: Path | None = None,
    seconds: float = 3600,
    memory_mb: int = 4096,
    devices: Sequence[str] = (),
    cores: int = 0,
    kernel_options: str = "",
) -> int:
    """The guest sees the host's files at their own paths. What it writes in `results` stays.

    `devices` are more options for QEMU. Without `cores`, it has as many as the host, up to 8.
    """
    image = prepare_image()
    writable = {"bytecode": _BYTECODE} | ({"results": results.resolve()} if results else {})
    with tempfile.TemporaryDirectory(prefix="vm-") as scratch:
        job = Path(scratch)
        shares = [*_share("host", Path("/"), "readonly=on,multidevs=remap"), *_share("job", job)]
        for tag, folder in writable.items():
            folder.mkdir(parents=True, exist_ok=True)
            shares += _share(tag, folder)
        (job / "job.sh").write_text(_job_script(command, image, writable))
        _boot([*_hardware(memory_mb, cores), *devices, *shares], image, kernel_options, seconds)
        try:
            return int((job / "status").read_text())
        except FileNotFoundError:
            raise VmError("the VM stopped before its command had finished") from None


def guest_environment() -> dict[str, str]:
    """Python keeps its bytecode in our cache, since compiling is most of an emulated import."""
    variables = {name: text for name, text in os.environ.items() if _PASSED_ON.fullmatch(name)}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    variables["PYTHONPYCACHEPREFIX"] = str(_BYTECODE)
    if not has_kvm():
        variables.setdefault("LAB_TIME_SCALE", "10")
    if not sys.stdout.isatty():
        variables["TERM"] = "dumb"
    return variables


def _boot(options: list[str], image: Image, kernel_options: str, seconds: float) -> None:
    # With this, the VM can't outlive us, however we end.
    command = ["setpriv", "--pdeathsig", "KILL", _QEMU, *options]
    command += ["-kernel", str(image.kernel), "-initrd", str(image.initramfs)]
    command += ["-append", f"{_KERNEL_OPTIONS} {kernel_options}"]
    try:
        status = subprocess.run(command, stdin=subprocess.DEVNULL, timeout=seconds).returncode
    except subprocess.TimeoutExpired:
        raise VmError(f"the VM was stopped after {seconds:g} seconds") from None
    if status:
        raise VmError(f"{_QEMU} (Debian's qemu-system-x86) failed with status {status}")


def _hardware(memory_mb: int, cores: int) -> list[str]:
    # Emulated AVX is slower than the code that programs use without it.
    processor = "-accel kvm -cpu host" if has_kvm() else "-accel tcg,thread=multi -cpu Westmere"
    cores = cores or min(len(os.sched_getaffinity(0)), 8)
    devices = "-nodefaults -nic none -display none -serial stdio -no-reboot -device virtio-rng-pci"
    return f"{processor} -smp {cores} -m {memory_mb} {devices}".split()


def has_kvm() -> bool:
    # Some hosts offer /dev/kvm without the hardware behind it, and there a guest hangs.
    has_hardware = re.search(r"\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text())
    return bool(has_hardware) and os.access("/dev/kvm", os.R_OK | os.W_OK)


def _share(tag: str, folder: Path, options: str = "multidevs=forbid") -> list[str]:
    path = str(folder).replace(",", ",,")
    return ["-virtfs", f"local,path={path},mount_tag={tag},security_model=none,{options}"]


def _job_script(command: Sequence[str], image: Image, writable: dict[str, Path]) -> str:
    busybox = "/run/busybox"
    steps = [
        [busybox, "mkdir", "-p", "/lib/modules"],
        [busybox, "mount", "--bind", str(image.modules), "/lib/modules"],
        # Upstream exits unless it finds this module's sysctls.
        ["/sbin/modprobe", "--all", "nf_conntrack", "br_netfilter"],
        [busybox, "ip", "link", "set", "lo", "up"],
        [busybox, "touch", FIRST_NAMESPACE],
        [busybox, "mount", "--bind", "/proc/1/ns/net", FIRST_NAMESPACE],
    ]
    for tag, folder in writable.items():
        steps.append([busybox, "mount", "-t", "9p", "-o", _MOUNT_OPTIONS, tag, str(folder)])
    steps.append(["cd", str(Path.cwd())])
    steps.append(["/usr/bin/env", "-i", *map("=".join, guest_environment().items()), *command])
    return (
        f"{' && '.join(map(shlex.join, steps))} < /dev/null\n"
        "echo $? > /run/vm/status\n"
        f"{busybox} sync\n"
        f"{busybox} stty -onlcr  # waits until the console has drained\n"
        "echo 0 > /proc/sys/kernel/printk\n"
        f"{busybox} poweroff -f\n"
    )
