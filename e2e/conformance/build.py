"""Builds the specs and their test server from Debian's source package, into the user's cache."""

import fcntl
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

from e2e import binaries
from e2e.conformance.patches import PATCHES

# The last Debian whose source package holds the whole of Kubernetes' tree, with its dependencies.
_RELEASE = "bookworm"
_GO = "1.19"
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
_MAIN = Path(__file__).with_name("suite.go")

_CACHE = binaries.CACHE / "conformance"
_APT = _CACHE / "apt"
_GO_ROOT = _CACHE / f"go/usr/lib/go-{_GO}"
_SOURCE = _CACHE / "src/k8s.io/kubernetes"

_RECIPE = hashlib.sha256(_MAIN.read_bytes() + repr(PATCHES).encode()).hexdigest()[:12]
_PROGRAMS = _CACHE / f"programs-{_RECIPE}"

SUITE = _PROGRAMS / "suite"
# The programs of the images that the specs' pods run, by the image's name.
IMAGES = {name: _PROGRAMS / name for name in ("agnhost", "regression-issue-74839")}


def build() -> None:
    """Make whatever the cache lacks. It may use the network, and installs nothing."""
    _PROGRAMS.mkdir(parents=True, exist_ok=True)
    with (_CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _SOURCE.exists():
            _download()
        for patch in PATCHES:
            path = _SOURCE / patch.file
            path.write_text(patch.applied_to(path.read_text()))
        for name, program in IMAGES.items():
            if not program.exists():
                _compile(f"test/images/{name}", program)
        if not SUITE.exists():
            (_SOURCE / "test/suite").mkdir(exist_ok=True)
            shutil.copy(_MAIN, _SOURCE / "test/suite")
            _compile("test/suite", SUITE)


def _download() -> None:
    shutil.rmtree(_APT, ignore_errors=True)  # what an interrupted download left
    (_APT / "lists/partial").mkdir(parents=True)
    entry = f"[signed-by={_KEYRING}] {_mirror()} {_RELEASE} main"
    (_APT / "sources.list").write_text(f"deb {entry}\ndeb-src {entry}\n")
    _apt("update")
    _apt("download", f"golang-{_GO}-go", f"golang-{_GO}-src")
    _apt("source", "--download-only", "kubernetes")
    for package in _APT.glob("*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, _CACHE / "go"], check=True)
    unpacked = _APT / "unpacked"
    unpacked.mkdir()
    [archive] = _APT.glob("kubernetes_*.orig.tar.*")
    subprocess.run(["tar", "-xf", archive, "--strip-components=1", "-C", unpacked], check=True)
    _SOURCE.parent.mkdir(parents=True, exist_ok=True)
    unpacked.rename(_SOURCE)
    shutil.rmtree(_APT)


def _mirror() -> str:
    """The one that this host's apt uses."""
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    if not shutil.which("apt-get") or not (found := subprocess.check_output(query, text=True)):
        raise SystemExit("The specs come from Debian: run this there, after `apt-get update`.")
    return found.split()[0]


def _apt(*arguments: str) -> None:
    """With sources and lists of its own, so the host's stay as they are."""
    options = {
        "Dir::Etc::SourceList": _APT / "sources.list",
        "Dir::Etc::SourceParts": "-",
        "Dir::State::Lists": _APT / "lists",
        "Dir::Cache": _APT,
        "APT::Sandbox::User": "root",  # apt's own user may be unable to reach the cache
    }
    flags = [f"-o{name}={value}" for name, value in options.items()]
    subprocess.run(["apt-get", "-qq", *flags, *arguments], cwd=_APT, check=True)


def _compile(package: str, program: Path) -> None:
    print(f"Building {package}, which takes a few minutes.", flush=True)
    settings = {
        "GOROOT": str(_GO_ROOT),
        "GOPATH": str(_CACHE),
        "GOCACHE": str(_CACHE / "objects"),
        "GO111MODULE": "off",
        "CGO_ENABLED": "0",
    }
    partial = program.with_suffix(".part")
    # The programs mostly wait, so optimizing them would only lengthen the build.
    command = [f"{_GO_ROOT}/bin/go", "build", "-gcflags=all=-N -l", f"-o={partial}", f"./{package}"]
    subprocess.run(command, cwd=_SOURCE, env=os.environ | settings, check=True)
    partial.rename(program)
