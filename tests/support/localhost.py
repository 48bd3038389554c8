"""Services of each sort that the relay of localhost NodePorts treats differently."""

from e2e.lab.objects import endpoint, endpoint_slice, probe, service

GATE = "--feature-gates=KubeProxyNFTablesLocalhostNodePorts=true"
RELAYING = [GATE, "--nodeport-addresses=primary,localhost"]
PLAIN, STICKY, LOCAL, ELSEWHERE, DATAGRAMS = range(30081, 30086)


def services():
    both = [endpoint(f"10.244.{n}.12", f"node-{n}") for n in (1, 2)]
    return [
        service("plain", "10.96.0.11", "fd00:10:96::11", node_port=PLAIN),
        service("sticky", "10.96.0.12", node_port=STICKY, sessionAffinity="ClientIP"),
        service("local", "10.96.0.13", node_port=LOCAL, externalTrafficPolicy="Local"),
        service("elsewhere", "10.96.0.14", node_port=ELSEWHERE, externalTrafficPolicy="Local"),
        service("datagrams", "10.96.0.15", node_port=DATAGRAMS, protocol="UDP"),
        *(endpoint_slice(name, both) for name in ("plain", "sticky", "local")),
        endpoint_slice("plain", [endpoint("fd00:10:244:2::11", "node-2")], family="IPv6"),
        endpoint_slice("elsewhere", both[1:]),
        endpoint_slice("datagrams", both, protocol="UDP"),
    ]


def localhost(port, address="127.0.0.1"):
    return probe("node-1", address, port, "UDP" if port == DATAGRAMS else "TCP")


NEAR, FAR = ("10.244.1.12:8080", "10.244.1.1"), ("10.244.2.12:8080", "192.168.0.1")
# For each probe, the endpoints with the source that each sees, or the verdict.
EXPECTED = {
    localhost(PLAIN): {NEAR, FAR},
    localhost(PLAIN, "::1"): {("[fd00:10:244:2::11]:8080", "fd00:192:168::1")},
    localhost(PLAIN, "127.0.0.2"): {"rejected"},
    localhost(LOCAL): {NEAR},
    localhost(ELSEWHERE): {"rejected"},
    localhost(DATAGRAMS): {"rejected"},
}


def endings(outcomes):
    return {(x.destination, x.source) if x.destination else x.verdict for x in outcomes}
