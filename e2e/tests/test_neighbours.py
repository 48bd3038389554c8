"""What else a node holds: an overlay, new interfaces, others' tables, and very many flows."""

import re
import socket
from pathlib import Path

import pytest

from e2e.lab.objects import endpoint, endpoint_slice, probe, service
from e2e.lab.waiting import wait_until
from e2e.newer_nft import newer_nft
from tests.support.daemon_lab import NODE, POD, WEB, complaints, metric, start, web

IPVS = pytest.param("ipvs", marks=[pytest.mark.full_kernel, pytest.mark.slow])
in_every_mode = pytest.mark.parametrize("mode", ["nftables", "iptables", IPVS])

COUNT_TUNNELLED = """
table ip observer {
    chain post {
        type filter hook postrouting priority 200
        udp dport 4789 counter
        udp dport 4789 ct status snat counter
    }
}
"""
# nft 1.0.6 doesn't know the statement `last`, nor the way that the set's type is noted.
FROM_A_NEWER_NFT = """
table ip newer {
    map marks { typeof ip saddr . tcp option maxseg size : meta mark; }
    chain in { type filter hook input priority 5; udp dport 4789 last accept; }
}
"""
OTHER_FLOWS = 200_000
PASSES = "conntrack_reconciler_sync_duration_seconds_count"


@in_every_mode
def test_a_packet_that_goes_on_through_vxlan_is_masqueraded_once(lab, mode):
    for here, there in ((1, 2), (2, 1)):
        ends = f"local 192.168.0.{here} remote 192.168.0.{there}"
        lab.nodes[f"node-{here}"].ip(
            [
                f"link add overlay up type vxlan id 1 {ends} dstport 4789",
                f"address add 172.16.0.{here}/24 dev overlay",
                f"route replace 10.244.{there}.0/24 via 172.16.0.{there}",
            ]
        )
    lab.nodes[NODE].run("nft", "-f", "-", stdin=COUNT_TUNNELLED)
    lab.apply(*web())
    start(lab, mode=mode)
    assert lab.send(probe("203.0.113.9", "192.168.0.1", 30080)).source == "172.16.0.1"
    listing = lab.nodes[NODE].run("nft", "list table ip observer").stdout
    tunnelled, masqueraded = map(int, re.findall(r"packets (\d+)", listing))
    assert (tunnelled > 0, masqueraded) == (True, 0)


@in_every_mode
def test_a_prefix_matches_an_interface_that_gets_its_name_later(lab, mode):
    lab.apply(*web())
    flags = ["--detect-local-mode=InterfaceNamePrefix", "--pod-interface-name-prefix=later"]
    start(lab, mode=mode, flags=flags).stop()
    assert lab.send(WEB).source == "192.168.0.1"
    lab.nodes[NODE].ip(["link set cni0 down", "link set cni0 name later7", "link set later7 up"])
    assert wait_until(lambda: lab.send(WEB).source, "the link to be up") == "10.244.1.11"


@in_every_mode
def test_a_table_from_a_newer_nft_is_neither_read_nor_touched(lab, mode):
    if (nft := newer_nft()) is None:
        pytest.skip("needs `python -m e2e.newer_nft` to have fetched a newer nft")
    host = lab.nodes[NODE]
    host.run(nft, "-f", "-", stdin=FROM_A_NEWER_NFT)
    before = host.run(nft, "list table ip newer").stdout
    lab.apply(*web())
    proxy = start(lab, mode=mode)
    lab.settle()
    assert lab.send(WEB).verdict == "delivered"
    assert host.run(nft, "list table ip newer").stdout == before
    assert complaints(proxy) == []


def peak_kilobytes(process):
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0])


def tracked(host):
    return int(host.run("cat", "/proc/sys/net/netfilter/nf_conntrack_count").stdout)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["nftables", "iptables"])
def test_one_stale_flow_is_found_among_200_000_with_no_sync_waiting(lab, mode):
    def dns_slice(address):
        return endpoint_slice("dns", [endpoint(address)], protocol="UDP")

    # The other flows have the NodePort's number, so that every one of them must be decoded.
    dns = service("dns", "10.96.0.53", port=53, protocol="UDP", node_port=30053)
    lab.apply(dns, dns_slice("10.244.2.11"))
    flags = ["--conntrack-udp-timeout=10m", "--iptables-localhost-nodeports=false"]
    proxy = start(lab, mode=mode, flags=flags)
    wait_until(lambda: metric(lab, PASSES), "the first pass")
    host = lab.nodes[NODE]
    with host.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        for n in range(OTHER_FLOWS):
            sender.sendto(b"", (socket.inet_ntoa((0x7F010000 + n).to_bytes(4)), 30053))
    with lab.flow(probe(POD, "10.96.0.53", 53, "UDP")) as flow:
        assert flow.ask().destination == "10.244.2.11:8080"
        passes, peak = metric(lab, PASSES), peak_kilobytes(proxy)
        lab.apply(dns_slice("10.244.2.12"))
        lab.settle()
        lab.settle()
        assert metric(lab, PASSES) == passes
        wait_until(lambda: metric(lab, PASSES) > passes, "the pass", timeout=120)
        assert flow.ask().destination == "10.244.2.12:8080"
    assert metric(lab, "conntrack_reconciler_deleted_entries_total") == 1
    assert tracked(host) > OTHER_FLOWS
    print(f"peak memory grew by {peak_kilobytes(proxy) - peak} kB")
    assert peak_kilobytes(proxy) - peak < 5000
