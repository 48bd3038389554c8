"""One small image that stands for every image that kubeadm names.

It holds etcd, a C library for the programs that are mounted from the node, and a `sleep` as pause.
"""

import hashlib
import io
import json
import tarfile
from pathlib import Path

from e2e.binaries import KUBERNETES_VERSION

_NAMES = (
    "pause:latest",
    "etcd:3.5.0-0",
    *(f"kube-{x}:v{KUBERNETES_VERSION}" for x in ("apiserver", "controller-manager", "scheduler")),
)
_LIBRARIES = ("libc.so.6", "libdl.so.2", "libpthread.so.0", "libresolv.so.2")
_FILES = (
    "bin/busybox",
    "bin/etcd",
    "lib64/ld-linux-x86-64.so.2",
    *(f"lib/x86_64-linux-gnu/{name}" for name in _LIBRARIES),
)


def write_system_image(root: Path, target: Path) -> None:
    """In the format of `docker save`."""
    layer = _archive({name: (root / name).read_bytes() for name in _FILES})
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {
            "Env": ["PATH=/usr/local/bin:/bin"],
            "Entrypoint": ["busybox", "sleep", "365d"],
        },
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    tags = [f"offline.test/{name}" for name in _NAMES]
    manifest = [{"Config": "config.json", "RepoTags": tags, "Layers": ["layer.tar"]}]
    documents = {"config.json": config, "manifest.json": manifest}
    files = {name: json.dumps(each).encode() for name, each in documents.items()}
    target.write_bytes(_archive({"layer.tar": layer, **files}))


def _archive(files: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o755
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()
