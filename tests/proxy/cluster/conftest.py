import pytest

from proxy.cluster.client import ApiClient
from tests.support.api_server import ScriptedServer


@pytest.fixture
def server(tmp_path):
    server = ScriptedServer(tmp_path)
    yield server
    server.close()


@pytest.fixture
def client(server):
    return ApiClient.connect(server.kubeconfig())
