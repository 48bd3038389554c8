import io
import json
import os
import subprocess
import sys

import pytest
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether
from scapy.layers.sctp import SCTP
from scapy.utils import rdpcap, wrpcap

from simulator import tour
from simulator.cli import main
from simulator.inputs import EXAMPLE_CLUSTER

EXAMPLE = ["-f", str(EXAMPLE_CLUSTER)]
CART = ["--from", "pod/shop/storefront-0", "--to", "svc/shop/cart:grpc"]
ADMIN = ["--from", "203.0.113.5", "--via", "worker-1", "--to", "198.51.100.11:443"]
FRAME = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")


@pytest.fixture
def run(capsys):
    def run(command, *arguments, status=0):
        assert main([command, *EXAMPLE, *map(str, arguments)]) == status
        return capsys.readouterr()

    return run


def test_the_short_view_speaks_in_kubernetes_names(run):
    output = run("trace", *CART).out
    assert "ClusterIP of Service shop/cart:grpc" in output
    assert "33.3%  delivered to pod shop/cart-1 on worker-1" in output
    assert "request worker-2 (DNAT) → worker-1" in output
    assert "nat-prerouting" not in output
    assert "nat-prerouting" in run("trace", *CART, "--verbose").out


def test_json_has_the_promised_fields(run):
    document = json.loads(run("trace", *ADMIN, "--output", "json").out)
    assert list(document) == ["outcomes", "lookup", "findings", "notes"]
    assert [each["probability"] for each in document["outcomes"]] == [0.5, 0.5]
    first = document["outcomes"][0]
    assert (first["verdict"], first["source"], first["masqueraded"]) == (
        "delivered",
        "192.0.2.11",
        True,
    )
    assert first["destination"].endswith(":8443")
    [hop] = [hop for hop in first["hops"] if (hop["rule"] or "").startswith("dnat")]
    assert (hop["node"], hop["hook"]) == ("worker-1", "prerouting")
    assert hop["chain"]
    assert hop["object"] == "Service shop/admin:https"


def test_json_says_why_not(run):
    arguments = "--from", "203.0.113.50", "--via", "worker-1", "--to", "198.51.100.10:80"
    [outcome] = json.loads(run("trace", *arguments, "-o", "json").out)["outcomes"]
    assert (outcome["verdict"], outcome["destination"]) == ("dropped", None)
    assert outcome["reason"].startswith("externalTrafficPolicy is Local and worker-1")


def test_the_cluster_cidr_is_assumed_unless_it_is_stated(run, tmp_path):
    def is_assumed(*flags):
        result = run("trace", "--from", "node/worker-1", "--to", "svc/kube-system/dns:53", *flags)
        assert ("--cluster-cidr=10.244.0.0/16" in result.err) == ("masquerade" in result.out)
        return "masquerade" in result.out

    config = tmp_path / "config.yaml"
    head = "apiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\n"
    assert is_assumed()
    assert not is_assumed("--cluster-cidr=")
    config.write_text(head)
    assert is_assumed("--config", config)
    config.write_text(f'{head}clusterCIDR: ""\n')
    assert not is_assumed("--config", config)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (CART[:2], "needs both --from and --to"),
        ([*CART, "--pcap", "x"], "takes the place of"),
        ([*CART, "--cluster-cidr", "nonsense"], "nonsense"),
        ([*CART, "--proxy-mode", "ipvs", "--ipvs-scheduler", "bogus"], "bogus"),
        ([*CART, "-f", "missing.yaml"], "missing.yaml"),
        ([*CART, "--write-pcap", "missing/out.pcap"], "out.pcap"),
        (["--pcap", EXAMPLE_CLUSTER], "not a pcap"),
        (["--pcap", "missing.pcap"], "missing.pcap"),
        (["--from", "pod/shop/\x1b[2J", *CART[2:]], "\\x1b[2J"),
    ],
)
def test_bad_input_exits_2_with_a_message(run, arguments, words):
    result = run("trace", "-q", *arguments, status=2)
    assert words in result.err
    assert not result.out


@pytest.mark.parametrize("name", ["hops.pcap", "hops.pcapng"])
def test_each_hop_is_written_to_a_capture(run, tmp_path, name):
    run("trace", *ADMIN, "--write-pcap", tmp_path / name)
    frames = rdpcap(str(tmp_path / name))
    first, last = frames[0], frames[-1]
    assert (first[IP].src, first[IP].dst, first[TCP].flags) == ("203.0.113.5", "198.51.100.11", "S")
    assert (last[IP].src, last[IP].dst, last[TCP].flags) == ("198.51.100.11", "203.0.113.5", "SA")
    assert ("192.0.2.11", 8443) in {(frame[IP].src, frame[TCP].dport) for frame in frames}
    for frame in frames:
        raw = bytes(frame[IP])
        assert folded_sum(raw[:20]) == folded_sum(raw[12:20] + b"\0\6\0\x14" + raw[20:]) == 0
    if name.endswith("ng"):
        assert b"worker-1 in by eth0" in frames[1].comment


def folded_sum(data):
    return int.from_bytes(data) % 0xFFFF


def test_a_capture_that_was_written_reads_back(run, tmp_path):
    arguments = "--from", "2001:db8:3::5", "--to", "node/worker-1:99", "--protocol", "sctp"
    run("trace", *arguments, "--write-pcap", tmp_path / "out.pcap")
    assert rdpcap(str(tmp_path / "out.pcap"))[0][SCTP].dport == 99
    assert "]:99/SCTP" in run("trace", "--pcap", tmp_path / "out.pcap").out


def test_each_connection_in_a_capture_is_traced_once(run, tmp_path):
    syn = IP(src="203.0.113.5", dst="192.0.2.11") / TCP(sport=5000, dport=30090)
    packets = [
        syn,
        syn,
        IP(src="192.0.2.11", dst="203.0.113.5") / TCP(sport=30090, dport=5000, flags="SA"),
        IPv6(src="2001:db8:3::5", dst="2001:db8:1::b") / UDP(sport=1, dport=2),
        IPv6(src="2001:db8:1::b", dst="2001:db8:3::5") / UDP(sport=2, dport=1),
        IP(src="0.0.0.0", dst="255.255.255.255") / UDP(sport=68, dport=67),
    ]
    wrpcap(str(tmp_path / "in.pcap"), [FRAME / packet for packet in packets])
    lines = run("trace", "--pcap", tmp_path / "in.pcap", "-o", "json").out.splitlines()
    first, second = (json.loads(line)["outcomes"] for line in lines)
    assert [outcome["verdict"] for outcome in first] == ["delivered"] * 3
    assert first[0]["hops"][0]["from"] == "203.0.113.5:5000"
    assert [outcome["verdict"] for outcome in second] == ["rejected"]


@pytest.mark.parametrize(
    ("flags", "start", "hint"),
    [
        ([], "table ip kube-proxy {", ""),
        (["--proxy-mode", "iptables"], "*", "--tool ip6tables-restore"),
        (["--proxy-mode", "ipvs"], "-A ", "--tool ipset"),
    ],
)
def test_rules_prints_for_one_tool_and_names_the_others(run, flags, start, hint):
    result = run("rules", "-q", "--node", "worker-1", *flags)
    assert result.out.startswith(start)
    assert "10.96.0.10" in result.out
    assert hint in result.err


def test_rules_refuses_an_unknown_node_or_tool(run):
    assert "did you mean" in run("rules", "--node", "worker1", status=2).err
    assert "nft" in run("rules", "--node", "worker-1", "--tool", "ipset", status=2).err


def test_a_closed_pipe_is_quiet_and_a_plain_trace_does_without_scapy():
    reading, writing = os.pipe()
    os.close(reading)
    code = "import sys; sys.modules['scapy'] = None; import simulator.cli.__main__"
    command = [sys.executable, "-c", code, "trace", "-q", *EXAMPLE, *CART]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    result = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, env=environment)
    os.close(writing)
    assert (result.returncode, result.stderr) == (141, b"")


def test_an_arrow_is_spelt_out_where_the_output_lacks_it(monkeypatch):
    output = io.TextIOWrapper(io.BytesIO(), encoding="cp1252")
    monkeypatch.setattr("sys.stdout", output)
    assert main(["trace", *EXAMPLE, *CART]) == 0
    assert b"request worker-2 (DNAT) -> worker-1" in output.buffer.getvalue()


def test_an_interruption_is_quiet(run, monkeypatch):
    def interrupt(arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("simulator.cli.trace.run", interrupt)
    assert run("trace", status=130) == ("", "")


def test_the_tour_shows_each_kind_of_path(capsys):
    tour.main()
    stops = {stop.split("  ")[0]: stop for stop in capsys.readouterr().out.split("\n\n")}
    assert stops["ClusterIP"].count("delivered") == 3
    assert "(DNAT, masquerade)" in stops["NodePort"]
    assert "sees 192.0.2.11" in stops["LoadBalancer"]
    assert "sees 203.0.113.50" in stops["externalTrafficPolicy=Local, at a node with an endpoint"]
    assert "dropped" in stops["externalTrafficPolicy=Local, at a node without"]


def test_a_namespace_and_a_family_can_be_chosen(run):
    names = "--from", "pod/storefront-0", "--to", "svc/cart:grpc"

    assert "to   [fd00:10:96::" in run("trace", "-n", "shop", "-6", *names).out
