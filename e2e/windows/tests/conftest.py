"""Wine, the fake HNS behind its DLL, and an API server. The Node's IP is on a real interface."""

import json

import pytest

from e2e.lab.control_plane import API_ADDRESS, API_PORT, PROXY_TOKENS, ControlPlane
from e2e.lab.namespace import Namespace
from e2e.lab.objects import small_cluster
from e2e.windows.bed import Wine
from e2e.windows.relay import Relay


@pytest.fixture(scope="session")
def wine():
    host = Namespace.current("windows")
    host.ip(
        [
            "link add eth0 address 00:15:5d:00:00:01 type veth peer name switch",
            "address add 192.168.0.1/24 dev eth0",
            "address add fd00:192:168::1/64 dev eth0 nodad",
            *(f"link set {name} up" for name in ("eth0", "switch")),
        ]
    )
    wine = Wine(host)
    yield wine
    wine.close()


@pytest.fixture
def relay():
    relay = Relay()
    yield relay
    relay.close()


@pytest.fixture(scope="session")
def session_control_plane(wine):
    plane = ControlPlane()
    cluster = {"server": f"https://{API_ADDRESS}:{API_PORT}", "certificate-authority": r"k\ca.crt"}
    wine.write("k/ca.crt", plane.certificate.read_text())
    for name, token in (("proxy", PROXY_TOKENS[0]), ("admin", "admin")):
        config = {
            "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": name}}],
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
        }
        wine.write(f"{name}.kubeconfig", json.dumps(config))
    yield plane
    plane.close()


@pytest.fixture
def control_plane(session_control_plane):
    for node in small_cluster().documents.values():
        if node["metadata"]["name"] == "node-1":
            node["metadata"]["labels"]["kubernetes.io/os"] = "windows"
        session_control_plane.api.apply(node)
    yield session_control_plane
    session_control_plane.reset()
