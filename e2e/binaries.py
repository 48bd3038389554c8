"""Finds etcd and the Kubernetes programs, or installs them from conda-forge."""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "kube-proxy-py")
KUBERNETES_VERSION = "1.34.3"
# For one slow test. `python -m e2e.binaries` installs it.
OLDEST_API_SERVER = CACHE / "kubernetes-1.30/bin/kube-apiserver"
_PROGRAMS = ("etcd", "kube-apiserver", "kube-proxy")
_PACKAGES = (
    "etcd",
    *(f"kubernetes-{part}={KUBERNETES_VERSION}" for part in ("server", "node", "client")),
)


def search_path() -> str:
    """A PATH that holds every program that the lab needs. It may use the network."""
    path = os.environ.get("PATH", os.defpath)
    if _holds_programs(path):
        return path
    CACHE.mkdir(parents=True, exist_ok=True)
    prefix = CACHE / f"kubernetes-{KUBERNETES_VERSION}"
    with (CACHE / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _holds_programs(str(prefix / "bin")):
            _install(prefix, *_PACKAGES)
    return f"{prefix / 'bin'}{os.pathsep}{path}"


def _holds_programs(path: str) -> bool:
    return all(shutil.which(program, path=path) for program in _PROGRAMS)


def _install(prefix: Path, *packages: str) -> None:
    installer = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if installer is None:
        raise SystemExit(
            f"The lab needs {', '.join(_PROGRAMS)} on PATH, "
            "or micromamba, mamba or conda to install them."
        )
    shutil.rmtree(prefix, ignore_errors=True)  # what an interrupted install left
    options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
    if subprocess.call([installer, "create", *options, "--prefix", prefix, *packages]):
        raise SystemExit(f"{installer} could not install {', '.join(packages)}.")


if __name__ == "__main__":
    _install(OLDEST_API_SERVER.parent.parent, "kubernetes-server=1.30")
