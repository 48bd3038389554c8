"""Our proxy on one lab node and upstream's on the other, under the same Services."""

from e2e.lab.objects import endpoint, endpoint_slice, service

OURS, UPSTREAM = "node-1", "node-2"
HEALTH_CHECK_PORT = 31000


def start_both(lab, mode="nftables", *flags):
    lab.start_proxy(OURS, "ours", mode, flags)
    lab.start_proxy(UPSTREAM, "upstream", mode, flags)
    lab.settle()


def balanced_service(protocol="TCP"):
    return service(
        "web",
        "10.96.0.10",
        "fd00:10:96::10",
        protocol=protocol,
        node_port=30080,
        ingress=["198.51.100.1", "2001:db8:2::1"],
        externalTrafficPolicy="Local",
        healthCheckNodePort=HEALTH_CHECK_PORT,
    )


def slices_on_both(pods=(11,), protocol="TCP", **conditions):
    """The same number of endpoints on each node, so that both proxies owe the same answers."""
    return [
        endpoint_slice(
            "web",
            [
                endpoint(form.format(n, pod), f"node-{n}", **conditions)
                for n in (1, 2)
                for pod in pods
            ],
            family=family,
            protocol=protocol,
        )
        for family, form in (("IPv4", "10.244.{}.{}"), ("IPv6", "fd00:10:244:{}::{}"))
    ]
