"""Debian's kernel and an initramfs for it, unpacked into a cache. Nothing is installed."""

import fcntl
import hashlib
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from e2e import binaries

CACHE = binaries.CACHE / "vm"

# The cloud kernel is smaller, but has no 9p.
_KERNEL_PACKAGE = "linux-image-amd64"
_BOOT_MODULES = ("virtio_pci", "9pnet_virtio", "9p", "overlay")
_INIT = Path(__file__).with_name("init.sh")


class VmError(Exception):
    """The VM can't be built or run, or it ended before its command did."""


class Image(NamedTuple):
    kernel: Path
    initramfs: Path
    # What the guest sees as /lib/modules.
    modules: Path


def prepare_image() -> Image:
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        root = CACHE / "packages"
        if not root.exists():
            _unpack_packages(root)
        recipe = hashlib.sha256(_INIT.read_bytes() + " ".join(_BOOT_MODULES).encode())
        initramfs = root / f"initramfs-{recipe.hexdigest()[:12]}.cpio"
        if not initramfs.exists():
            _build_initramfs(root, initramfs)
    return Image(next(root.glob("boot/vmlinuz-*")), initramfs, root / "lib/modules")


def _unpack_packages(root: Path) -> None:
    depends = _run("apt-cache", "depends", _KERNEL_PACKAGE).decode()
    if not (found := re.search(r"Depends: (linux-image-(\S+))", depends)):
        raise VmError(f"apt knows no {_KERNEL_PACKAGE}: on Debian, run `apt-get update` first")
    package, release = found.groups()
    with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
        _run("apt-get", "download", package, "busybox-static", folder=scratch)
        unpacked = Path(scratch, "unpacked")
        # Newer packages put under /usr what older ones put at the top.
        for name in ("bin", "lib"):
            (unpacked / "usr" / name).mkdir(parents=True)
            (unpacked / name).symlink_to(f"usr/{name}")
        for archive in Path(scratch).glob("*.deb"):
            files = _run("dpkg-deb", "--fsys-tarfile", archive)
            _run("tar", "-x", "--keep-directory-symlink", folder=unpacked, given=files)
        _run("depmod", "--basedir", unpacked, release)
        unpacked.rename(root)


def _build_initramfs(root: Path, target: Path) -> None:
    [release] = (root / "lib/modules").iterdir()
    listing = _run(
        *("modprobe", "--dirname", root, "--set-version", release.name),
        *("--show-depends", "--all", *_BOOT_MODULES),
    )
    in_order = dict.fromkeys(re.findall(r"^insmod (.+?\.ko\S*)", listing.decode(), re.MULTILINE))
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch)
        shutil.copy(root / "bin/busybox", tree)
        shutil.copy(_INIT, tree / "init")
        (tree / "init").chmod(0o755)
        for number, module in enumerate(map(Path, in_order)):
            shutil.copy(module, tree / f"{number:02}-{module.name}")
        names = "\n".join(path.name for path in tree.iterdir()).encode()
        archive = _run(tree / "busybox", "cpio", "-o", "-H", "newc", folder=tree, given=names)
    partial = target.with_suffix(".part")
    partial.write_bytes(archive)
    partial.rename(target)


def _run(*command: str | Path, folder: str | Path | None = None, given: bytes = b"") -> bytes:
    try:
        done = subprocess.run(command, cwd=folder, input=given, capture_output=True, timeout=600)
    except FileNotFoundError:
        raise VmError(f"building the VM needs Debian's `{command[0]}`") from None
    if done.returncode:
        raise VmError(f"`{command[0]}` failed: {done.stderr.decode().strip()}")
    return done.stdout
