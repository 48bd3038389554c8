"""A pod without a container runtime: this machine's programs, in the pod's network namespace."""

import os
import shlex
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

from e2e import sandbox
from e2e.conformance.build import IMAGES
from e2e.lab.namespace import Namespace
from simulator.model.cluster import Document

# suite.go reads each pod's `enter` and `log` here.
FOLDER = sandbox.SCRATCH / "pods"
_NEVER_READY = {"command": ["/bin/false"]}


def hosts_file(namespace: str) -> Path:
    """What stands in for DNS, to the pods of one namespace."""
    path = FOLDER / namespace / ".hosts"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("127.0.0.1 localhost\n")
    return path


class RunningPod:
    def __init__(self, pod: Document, host: Namespace, addresses: list[str]) -> None:
        self.host = host
        self._addresses = addresses
        self._metadata, self._spec = pod["metadata"], pod["spec"]
        self._folder = FOLDER / self._metadata["namespace"] / self._metadata["name"]
        self._open_ports: set[int] = set()
        self._write_entrance()
        self._processes = [self._start(container) for container in self._spec["containers"]]

    @property
    def lingers(self) -> bool:
        """The specs' only preStop hook sleeps for longer than they run."""
        return any("preStop" in each.get("lifecycle", {}) for each in self._spec["containers"])

    def status(self, node_ip: str) -> Document:
        containers = list(map(self._container_status, self._spec["containers"], self._processes))
        is_ready = all(each["ready"] for each in containers)
        conditions = {"Initialized": True, "ContainersReady": is_ready, "Ready": is_ready}
        since = self._metadata["creationTimestamp"]
        return {
            "phase": "Running",
            "hostIP": node_ip,
            "podIP": self._addresses[0],
            "podIPs": [{"ip": address} for address in self._addresses],
            "startTime": since,
            "conditions": [
                {"type": name, "status": str(holds), "lastTransitionTime": since}
                for name, holds in conditions.items()
            ],
            "containerStatuses": containers,
        }

    def stop(self) -> None:
        for process in self._processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def _write_entrance(self) -> None:
        metadata, spec = self._metadata, self._spec
        hostname = spec["nodeName"] if spec.get("hostNetwork") else metadata["name"]
        inside = (
            f"echo {shlex.quote(hostname[:63])} >/proc/sys/kernel/hostname && "
            f'mount --bind {hosts_file(metadata["namespace"])} /etc/hosts && exec "$@"'
        )
        words = ["nsenter", f"--net={self.host.path}", "unshare", "--uts", "--mount"]
        self._folder.mkdir(exist_ok=True)
        script = shlex.join([*words, "sh", "-c", inside, "sh"])
        # The images' wget is BusyBox's, which tries once.
        (self._folder / "wgetrc").write_text("tries = 1\n")
        variables = f"WGETRC={self._folder / 'wgetrc'} POD_IP={self._addresses[0]}"
        (self._folder / "enter").write_text(f'exec env {variables} {script} "$@"\n')

    def _start(self, container: Document) -> subprocess.Popen[bytes]:
        image = container["image"].rpartition("/")[2].partition(":")[0].removesuffix("-amd64")
        program = container.get("command") or [IMAGES.get(image, "pause")]
        if program[0] in ("/agnhost", "pause"):
            program = [IMAGES["agnhost"], *program[1:]]
        arguments = container.get("args", ["pause"] if program == [IMAGES["agnhost"]] else [])
        with (self._folder / "log").open("ab") as log:
            return subprocess.Popen(
                ["sh", self._folder / "enter", *program, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self._folder,
                start_new_session=True,
            )

    def _container_status(self, container: Document, process: subprocess.Popen[bytes]) -> Document:
        """A container that ends is not started again."""
        exit_code = process.poll()
        is_running = exit_code is None
        ended = {} if is_running else {"terminated": {"exitCode": exit_code}}
        return {
            "name": container["name"],
            "image": container["image"],
            "imageID": "",
            "restartCount": 0,
            "ready": is_running and self._is_ready(container),
            "state": ended or {"running": {}},
            "lastState": ended,
        }

    def _is_ready(self, container: Document) -> bool:
        """An HTTP probe passes from when its port is first found open."""
        probe = container.get("readinessProbe", {})
        if "httpGet" not in probe:
            return bool(probe.get("exec") != _NEVER_READY)
        if (port := probe["httpGet"]["port"]) not in self._open_ports:
            with self.host.socket(socket.AF_INET, socket.SOCK_STREAM) as knocker:
                if knocker.connect_ex(("127.0.0.1", port)) == 0:
                    self._open_ports.add(port)
        return port in self._open_ports
