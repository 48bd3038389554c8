"""One image and one cluster for the whole run. It is deleted however the run ends."""

import os
import secrets
import signal
from contextlib import ExitStack, suppress
from functools import partial

import pytest

from e2e.kind import manual, workloads
from e2e.kind.api import Api
from e2e.kind.clients import Client, outside_client
from e2e.kind.cluster import Cluster
from e2e.kind.commands import CommandError, run
from e2e.kind.manifests import ROOT

LOGS = ROOT / "build/kind-logs"


def announce(request, text):
    with request.config.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
        print(f"\n{text}")


@pytest.fixture(scope="session")
def image(request):
    name = manual.IMAGE
    arguments = [f"--build-arg={each}" for each in os.environ.get("KIND_BUILD_ARGS", "").split()]
    run("docker", "build", f"--tag={name}", *arguments, ROOT)
    size = int(run("docker", "image", "inspect", "--format={{.Size}}", name))
    announce(request, f"{name}: {size / 1e6:.0f} MB")
    return name


@pytest.fixture(scope="session")
def upstream_image():
    return os.environ.get("KIND_UPSTREAM_IMAGE")


@pytest.fixture(scope="session")
def cluster(request, image, upstream_image, tmp_path_factory):
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = tmp_path_factory.mktemp("kind")
    run(
        "docker", "save", f"--output={folder / 'image.tar'}", *filter(None, (image, upstream_image))
    )
    cluster = Cluster(f"proxy-{secrets.token_hex(3)}", folder / "config")
    has_started = False
    try:
        cluster.create()
        cluster.connect_pods()
        cluster.load(folder / "image.tar")
        has_started = True
        yield cluster
    finally:
        try:
            if request.session.testsfailed or not has_started:
                announce(request, f"Logs are in {LOGS / cluster.name}")
                # kind complains if any one log is missing, but saves the rest.
                with suppress(CommandError):
                    cluster.export_logs(LOGS / cluster.name)
        finally:
            cluster.delete()


@pytest.fixture(scope="session")
def api(cluster):
    return Api(cluster.kubeconfig)


@pytest.fixture(scope="session")
def nodes(cluster):
    return cluster.nodes()


@pytest.fixture(scope="session")
def services(api, image, nodes):
    workloads.create_workloads(api, image, nodes)
    return workloads.services(api)


@pytest.fixture(scope="session")
def outsiders(image, nodes):
    """One for each node, through which it reaches the load balancers."""
    with ExitStack() as stack:
        routed = workloads.LOAD_BALANCERS
        yield [stack.enter_context(outside_client(image, node, routed)) for node in nodes]


@pytest.fixture
def insiders(api, services):
    """A client in each pod. The one in its node's network stands for the node."""

    def client(pod):
        key = f"pod/{pod.metadata.namespace}/{pod.metadata.name}"
        name = f"node/{pod.spec.node_name}" if pod.spec.host_network else key
        return Client(name, None, partial(api.execute, pod))

    return [client(pod) for pod in api.pods(workloads.NAMESPACE)]
