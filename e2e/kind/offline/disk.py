"""Makes the VM's disk and the images to import, from Debian's, conda-forge's and PyPI's packages.

Each stage is cached under a name that follows from its recipe.
"""

import hashlib
import shutil
import sys
import tempfile
import tomllib
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from e2e import binaries
from e2e.kind.commands import run
from e2e.kind.offline.system_image import write_system_image

CACHE = binaries.CACHE / "kind"
# On the disk. Every node mounts it, which spares an emulated import of 450 MB.
PROGRAMS_FOLDER = "/srv/kubernetes"

_CONSTRAINTS = Path(__file__).parents[3] / "constraints.txt"
_NODE_FILES = Path(__file__).with_name("node")
_PROGRAMS = "kubeadm kubectl kubelet kube-apiserver kube-controller-manager kube-scheduler"
_BASE_PACKAGES = "ca-certificates,ipset,iptables,kmod,nftables,python3"
# One root serves as the Docker host and, less Docker, as the node image.
_MACHINE_PACKAGES = (
    "busybox-static,containerd,containernetworking-plugins,dbus,docker.io,etcd-server,iproute2,"
    "iptables,kind,kmod,nftables,procps,runc,systemd,systemd-sysv"
)
_NOT_ON_NODES = (
    *("./usr/bin/kind", "./usr/bin/etcd*", "./usr/*bin/docker*", "./usr/bin/containerd-shim*v1"),
    # kind gives the boot only 30 s, so it starts nothing but sockets.
    *("./etc/systemd/system/*.wants", "./usr/lib/systemd/system-generators"),
    *(f"./usr/lib/systemd/system/{name}.target.wants" for name in ("sysinit", "multi-user")),
)
_CNI_PLUGINS = {"host-local", "loopback", "ptp"}
# As in Debian's slim images.
_DPKG_OPTIONS = (
    *(f"path-exclude=/usr/share/{folder}/*" for folder in ("doc", "info", "locale", "man")),
    "path-include=/usr/share/doc/*/copyright",
    "force-unsafe-io",
)


class Parts(NamedTuple):
    disk: Path
    kind: Path
    # Root file systems, as tar files.
    base: Path
    node: Path
    # A build context that adds pip and the wheels to the base.
    builder: Path
    # One that adds upstream's kube-proxy to it.
    upstream: Path


def prepare_parts() -> Parts:
    machine = _debian_root(_MACHINE_PACKAGES)
    base = _debian_root(_BASE_PACKAGES)
    node_files = [path.read_text() for path in sorted(_NODE_FILES.rglob("*")) if path.is_file()]
    on_machine = [machine.name, binaries.KUBERNETES_VERSION]
    on_node = [*on_machine, *node_files, *_NOT_ON_NODES]
    return Parts(
        disk=_stage("disk", on_machine, lambda target: _make_disk(machine, target)),
        kind=machine / "usr/bin/kind",
        base=_stage("base", [base.name], lambda target: _pack(base, target)),
        node=_stage("node", on_node, lambda target: _make_node(machine, target)),
        builder=_stage("builder", [_CONSTRAINTS.read_text()], _make_builder),
        upstream=_stage("upstream", [binaries.KUBERNETES_VERSION], _make_upstream),
    )


def _stage(name: str, recipe: Sequence[str], make: Callable[[Path], object]) -> Path:
    target = CACHE / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]}"
    if not target.exists():
        print(f"Making {target}", flush=True)
        CACHE.mkdir(parents=True, exist_ok=True)
        # Not in the cache, which apt's own user may be unable to reach.
        with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
            Path(scratch).chmod(0o755)
            make(Path(scratch, name))
            run("mv", "--no-target-directory", Path(scratch, name), target)
    return target


def _debian_root(packages: str) -> Path:
    command = ["unshare", "--mount", "mmdebstrap", "--variant=apt", f"--include={packages}"]
    command += [f"--dpkgopt={option}" for option in _DPKG_OPTIONS]
    return _stage("root", [packages], lambda target: run(*command, "trixie", target, seconds=1800))


def _pack(root: Path, target: Path, without: Sequence[str] = ()) -> None:
    run("tar", "-cf", target, "-C", root, *(f"--exclude={each}" for each in without), ".")


def _make_disk(machine: Path, target: Path) -> None:
    root = target.with_name("root")
    run("cp", "--archive", machine, root)
    folder = root / PROGRAMS_FOLDER.lstrip("/")
    folder.mkdir()
    for name in _PROGRAMS.split():
        run("cp", shutil.which(name, path=binaries.search_path()) or name, folder)
    run("mkfs.ext4", "-q", "-O", "^has_journal", "-d", root, target, "20G")


def _make_node(machine: Path, target: Path) -> None:
    root = target.with_name("root")
    run("cp", "--archive", machine, root)
    shutil.copytree(_NODE_FILES, root, dirs_exist_ok=True)
    (root / "kind").mkdir()
    (root / "kind/version").write_text(f"v{binaries.KUBERNETES_VERSION}")
    write_system_image(machine, root / "kind/system-image.tar")
    plugins = {path.name for path in root.glob("usr/lib/cni/*")} - _CNI_PLUGINS
    _pack(root, target, [*_NOT_ON_NODES, *(f"./usr/lib/cni/{name}" for name in plugins)])


def _make_builder(target: Path) -> None:
    run(
        *(sys.executable, "-m", "pip", "download", "--dest", target / "wheels"),
        *("--only-binary=:all:", "--python-version=3.13"),
        *("--platform=manylinux_2_28_x86_64", "--platform=manylinux2014_x86_64"),
        *(f"--constraint={_CONSTRAINTS}", "pip", *_dependencies()),
    )
    with zipfile.ZipFile(next(target.glob("wheels/pip-*.whl"))) as wheel:
        wheel.extractall(target / "pip")
    (target / "Dockerfile").write_text(
        "ARG BASE\nFROM $BASE\nCOPY . /offline\n"
        "ENV PYTHONPATH=/offline/pip PIP_NO_INDEX=1 PIP_FIND_LINKS=/offline/wheels\n"
    )


def _make_upstream(target: Path) -> None:
    target.mkdir()
    run("cp", shutil.which("kube-proxy", path=binaries.search_path()) or "kube-proxy", target)
    (target / "Dockerfile").write_text("ARG BASE\nFROM $BASE\nCOPY kube-proxy /usr/local/bin/\n")


def _dependencies() -> list[str]:
    project = tomllib.loads(_CONSTRAINTS.with_name("pyproject.toml").read_text())["project"]
    return list(project["dependencies"])
