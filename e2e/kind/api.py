"""What the tests ask of the cluster, through the `kubernetes` client."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from kubernetes import client, config, stream

from e2e.kind.commands import CommandError
from e2e.lab.waiting import scaled, wait_until


def wait_for(condition: Callable[[], object], what: str) -> None:
    """It asks seldom, since an emulated API server has little time to spare."""

    def unhurried() -> object:
        time.sleep(scaled(0.3))
        return condition()

    wait_until(unhurried, what, timeout=120)


class Api:
    def __init__(self, kubeconfig: Path) -> None:
        connection = config.new_client_from_config(str(kubeconfig))
        self.core = client.CoreV1Api(connection)
        self.apps = client.AppsV1Api(connection)
        self.discovery = client.DiscoveryV1Api(connection)
        # `stream` alters the client that it is given.
        self._for_exec = client.CoreV1Api(config.new_client_from_config(str(kubeconfig)))

    def pods(self, namespace: str, selector: str = "") -> list[Any]:
        return list(self.core.list_namespaced_pod(namespace, label_selector=selector).items)

    def log(self, pod: Any) -> str:
        return str(self.core.read_namespaced_pod_log(pod.metadata.name, pod.metadata.namespace))

    def execute(self, pod: Any, command: list[str]) -> str:
        session = stream.stream(
            self._for_exec.connect_get_namespaced_pod_exec,
            pod.metadata.name,
            pod.metadata.namespace,
            command=command,
            stdout=True,
            stderr=True,
            _preload_content=False,
        )
        session.run_forever(timeout=scaled(120))
        output, complaint = session.read_stdout(0), session.read_stderr(0)
        if session.returncode != 0:
            raise CommandError(f"a command in {pod.metadata.name} failed:\n{complaint}")
        return str(output)

    def restart(self, namespace: str, name: str) -> None:
        """Replace a DaemonSet's pods, as `kubectl rollout restart` does, and wait for that."""
        annotations = {"kubectl.kubernetes.io/restartedAt": datetime.now(UTC).isoformat()}
        patch = {"spec": {"template": {"metadata": {"annotations": annotations}}}}
        self.apps.patch_namespaced_daemon_set(name, namespace, patch)
        self.wait_for_rollout(namespace, name)

    def wait_for_rollout(self, namespace: str, name: str) -> None:
        """Until a DaemonSet's pods are all new and available, and the old ones have gone."""

        def is_done() -> bool:
            daemons = self.apps.read_namespaced_daemon_set(name, namespace)
            labels = ",".join(map("=".join, daemons.spec.selector.match_labels.items()))
            status = daemons.status
            return bool(status.observed_generation == daemons.metadata.generation) and (
                status.desired_number_scheduled
                == status.updated_number_scheduled
                == status.number_available
                == len(self.pods(namespace, labels))
            )

        wait_for(is_done, f"the rollout of {namespace}/{name}")
