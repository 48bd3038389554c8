"""What the daemon's lab tests share: one node, one Service, and ways to look at the proxy."""

import re

from e2e.lab.objects import endpoint, endpoint_slice, probe, service

NODE = "node-1"
POD = "default/pod-1-1"
WEB = probe(POD, "10.96.0.10", 80)


def web():
    """A dual-stack NodePort Service, with one endpoint in each family on the other node."""
    return (
        service("web", "10.96.0.10", "fd00:10:96::10", node_port=30080),
        endpoint_slice("web", [endpoint("10.244.2.11", "node-2")]),
        endpoint_slice("web", [endpoint("fd00:10:244:2::11", "node-2")], family="IPv6"),
    )


def start(lab, *arguments, **options):
    """Start a proxy on the node, and wait until it has caught up."""
    process = lab.start_proxy(NODE, *arguments, **options)
    lab.settle(NODE)
    return process


def metric(lab, name):
    """The sum of a metric's series."""
    text = lab.http_get(NODE, 10249, "/metrics")[2]
    return sum(map(float, re.findall(rf"^kubeproxy_{name}(?:{{.*}})? (\S+)$", text, re.MULTILINE)))


def events(lab, reason):
    return [event for event in lab.api.list("Event") if event["reason"] == reason]


def complaints(proxy):
    """Its warnings and errors, but for the one that IPVS mode always gets."""
    lines = proxy.log.splitlines()
    return [line for line in lines if line[0] != "I" and "has deprecated IPVS mode" not in line]
