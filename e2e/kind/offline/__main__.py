"""`python -m e2e.kind.offline [pytest arguments]`: the kind tests, with Docker in a VM.

Only Docker runs in the VM. The tests, kind and kubectl run here, in the lab's sandbox.
"""

import os
import subprocess
import sys
from pathlib import Path

import yaml

from e2e import sandbox
from e2e.kind import cluster
from e2e.kind.commands import CommandError
from e2e.kind.offline.disk import PROGRAMS_FOLDER, Parts, prepare_parts
from e2e.kind.offline.docker_host import ADDRESS, docker_host, import_images
from e2e.vm.image import VmError, prepare_image
from e2e.vm.machine import guest_environment


def main() -> int:
    if sys.platform != "linux" or os.geteuid() != 0:
        raise SystemExit("The offline run needs root on Linux.")
    try:
        # The sandbox has no uplink. Inside it, these two find their work done.
        prepare_image()
        parts = prepare_parts()
        sandbox.enter()
        os.environ["LAB_TIME_SCALE"] = guest_environment().get("LAB_TIME_SCALE", "1")
        with docker_host(parts.disk):
            tests = [sys.executable, "-m", "e2e.kind", *sys.argv[1:]]
            return subprocess.call(tests, env=os.environ | _settings(parts))
    except (CommandError, VmError) as error:
        raise SystemExit(str(error)) from None


def _settings(parts: Parts) -> dict[str, str]:
    node, base, builder, upstream = import_images(parts)
    (sandbox.SCRATCH / "kind").symlink_to(parts.kind)
    config = sandbox.SCRATCH / "cluster.yaml"
    config.write_text(_cluster_config(node))
    return {
        "PATH": f"{sandbox.SCRATCH}{os.pathsep}{os.environ['PATH']}",
        "KIND_CONFIG": str(config),
        "KIND_BUILD_ARGS": f"BASE={base} BUILDER={builder}",
        "KIND_UPSTREAM_IMAGE": upstream,
        "TESTCONTAINERS_RYUK_DISABLED": "true",
    }


def _cluster_config(node_image: str) -> str:
    config = yaml.safe_load(cluster.CONFIG.read_text())
    config["networking"] |= {"apiServerAddress": ADDRESS, "apiServerPort": 6443}
    config["kubeadmConfigPatches"] = (
        Path(__file__).with_name("kubeadm.yaml").read_text().split("---\n")
    )
    for node in config["nodes"]:
        node["image"] = node_image
        node["extraMounts"] = [{"hostPath": PROGRAMS_FOLDER, "containerPath": "/usr/local/bin"}]
    return yaml.safe_dump(config)


if __name__ == "__main__":
    sys.exit(main())
