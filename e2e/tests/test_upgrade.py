"""Replacing the last release with this code, on a live node."""

import pytest

from e2e.lab.objects import endpoint, endpoint_slice, probe, service, small_cluster
from tests.support.daemon_lab import POD, WEB, complaints, start, web

DNS = probe(POD, "10.96.0.53", 53, "UDP")
STICKY_CLIENTS = [
    *(probe(f"203.0.113.{n}", "192.168.0.1", 30081) for n in range(1, 16)),
    *(probe(f"2001:db8::{n}", "fd00:192:168::1", 30081) for n in range(1, 16)),
    probe(POD, "10.96.0.11", 80),
]


def objects():
    places = [(n, m) for n in (1, 2) for m in (12, 13)]
    ipv4 = [endpoint(f"10.244.{n}.{m}", f"node-{n}") for n, m in places]
    ipv6 = [endpoint(f"fd00:10:244:{n}::{m}", f"node-{n}") for n, m in places]
    addresses = "10.96.0.11", "fd00:10:96::11"
    return (
        *web(),
        service("dns", "10.96.0.53", port=53, protocol="UDP"),
        endpoint_slice("dns", [endpoint("10.244.2.12")], protocol="UDP"),
        service("cart", *addresses, node_port=30081, sessionAffinity="ClientIP"),
        endpoint_slice("cart", ipv4),
        endpoint_slice("cart", ipv6, family="IPv6"),
    )


@pytest.mark.parametrize(
    "mode",
    [
        "nftables",
        "iptables",
        pytest.param("ipvs", marks=[pytest.mark.full_kernel, pytest.mark.slow]),
    ],
)
def test_an_upgrade_loses_no_connection_and_no_pin(make_lab, mode):
    lab = make_lab(small_cluster(pods_per_node=3))
    lab.apply(*objects())
    released = start(lab, "released", mode)
    pinned = [each.destination for each in lab.send_all(STICKY_CLIENTS)]
    assert None not in pinned
    assert len(set(pinned)) > 3
    streamed = WEB, DNS, *STICKY_CLIENTS[::15]
    with (
        lab.stream(*streamed) as stream,
        lab.flow(WEB) as connection,
        lab.flow(DNS) as flow,
        lab.flow(STICKY_CLIENTS[-1]) as session,
    ):
        assert {each.ask().verdict for each in (connection, flow, session)} == {"delivered"}
        assert released.stop() == 0
        ours = start(lab, mode=mode)
        stream.wait_for(5 * len(streamed))
        assert {each.ask().verdict for each in (connection, flow, session)} == {"delivered"}
    assert stream.failures == []
    assert [each.destination for each in lab.send_all(STICKY_CLIENTS)] == pinned
    assert complaints(ours) == []
