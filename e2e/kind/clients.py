"""Where test connections start: in a pod, on a node, or outside the cluster."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from testcontainers.core.container import DockerContainer

from e2e.kind.agent import Target
from e2e.kind.cluster import NETWORK, Node
from e2e.kind.commands import CommandError, run

_AGENT = Path(__file__).with_name("agent.py").read_text()
# Not scaled: it passes on the nodes' clock, which the offline run slows.
_PATIENCE_SECONDS = 4


def agent_command(function: str, *arguments: object) -> list[str]:
    encoded = json.dumps([*arguments, _PATIENCE_SECONDS])
    return ["python3", "-I", "-S", "-c", _AGENT, function, encoded]


class Client(NamedTuple):
    # As the simulator's --from and --via.
    name: str
    via: str | None
    execute: Callable[[list[str]], str]

    def probe(self, targets: Sequence[Target]) -> list[set[str]]:
        return [set(endings) for endings in self._call("probe", targets)]

    @contextmanager
    def stream(self, targets: Sequence[Target]) -> Iterator[list[str]]:
        """Connects again and again. The list that it gives holds every ending afterwards."""
        endings: list[str] = []
        self._call("start_stream", targets)
        try:
            yield endings
        finally:
            endings += self._call("stop_stream")

    def _call(self, function: str, *arguments: object) -> Any:
        return json.loads(self.execute(agent_command(function, *arguments)))


@contextmanager
def outside_client(image: str, via: Node, routed: str) -> Iterator[Client]:
    """A container on kind's network, which sends the range `routed` to one node."""
    container = DockerContainer(image, command="infinity")
    with container.with_kwargs(entrypoint="sleep", network=NETWORK):
        inner = container.get_wrapped_container()
        inner.reload()
        # The node image has `ip`, which ours lacks.
        node_image = run("docker", "inspect", "--format={{.Image}}", via.name).strip()
        beside = (f"--network=container:{inner.id}", "--cap-add=NET_ADMIN", "--entrypoint=ip")
        run(
            "docker", "run", "--rm", *beside, node_image, "route", "add", routed, "via", via.address
        )

        def execute(command: list[str]) -> str:
            status, output = container.exec(command)
            if status:
                raise CommandError(f"the outside client failed:\n{output.decode()}")
            return str(output.decode())

        address = inner.attrs["NetworkSettings"]["Networks"][NETWORK]["IPAddress"]
        yield Client(address, via.name, execute)
