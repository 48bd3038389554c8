"""Small dumps that leave much open: each verdict is right, or says what it rests on."""

import json

import pytest

from simulator.cli import main

WEB = '-d 10.96.0.20/32 -p tcp -m comment --comment "default/web cluster IP" -m tcp --dport 80'
CHAINS = ("KUBE-SERVICES", "KUBE-SVC-WEB", "KUBE-MARK-MASQ")
RULES = f"""-A PREROUTING -j KUBE-SERVICES
-A OUTPUT -j KUBE-SERVICES
-A KUBE-SERVICES {WEB} -j KUBE-SVC-WEB
-A KUBE-SVC-WEB ! -s 10.244.0.0/16 {WEB} -j KUBE-MARK-MASQ
-A KUBE-SVC-WEB -p tcp -m tcp -j DNAT --to-destination 10.244.1.12:8080
-A KUBE-MARK-MASQ -j MARK --set-xmark 0x4000/0x4000
"""
NAT = "*nat\n" + "".join(f":{name} - [0:0]\n" for name in CHAINS) + f"{RULES}COMMIT\n"
TO_WEB = "--from=10.244.1.11 --to=10.96.0.20:80"
AT_WEB = "delivered", "10.244.1.12:8080"
PODS = "--cluster-cidr=10.244.0.0/16"


def table(name, *lines):
    return "\n".join([f"*{name}", *lines, "COMMIT\n"])


def forward(*rules, policy="ACCEPT"):
    appended = (
        rule if rule[0] in ":-" and rule[1] in "AP" else f"-A FORWARD {rule}" for rule in rules
    )
    return NAT + table("filter", f":FORWARD {policy} [0:0]", *appended)


CALICO = forward("-i cali+ -j ACCEPT", "-o cali+ -j ACCEPT", policy="DROP")
LOCAL_DNS = (
    "eth0 UP 192.168.0.2/24\ncni0 UP 10.244.1.1/24\nnodelocaldns DOWN 169.254.20.10/32\n"
    + table("raw", "-A PREROUTING -d 169.254.20.10/32 -p udp -m udp --dport 53 -j NOTRACK")
    + forward()
)
TO_LOCAL_DNS = "--from=10.244.1.11 --to=169.254.20.10:53 --protocol=udp"
HEALTH_CHECK = NAT + table("filter", ":INPUT DROP [0:0]", "-A INPUT -p tcp --dport 32000 -j ACCEPT")
KUBE_ROUTER = forward(
    ":POD-FW - [0:0]",
    "-d 10.244.1.12/32 -m physdev --physdev-is-bridged -j POD-FW",
    "-m mark --mark 0x20000/0x20000 -j ACCEPT",
    "-A POD-FW -j MARK --set-xmark 0x20000/0x20000",
)
CILIUM = table("mangle", "-A PREROUTING -m socket --transparent -j MARK --set-xmark 0x200/0xf00")
COMMANDS = "$ iptables -t nat -S\n-P PREROUTING ACCEPT\n-P OUTPUT ACCEPT\n" + "".join(
    f"-N {name}\n" for name in CHAINS
)
ROWS = """$ iptables -t nat -nvL
Chain PREROUTING (policy ACCEPT 0 packets, 0 bytes)
 pkts bytes target prot opt in  out source    destination
    0     0 DNAT   tcp  --  *   *   0.0.0.0/0 10.96.0.20  tcp dpt:80 to:10.244.1.12:8080
    0     0 OTHER  tcp  --  *   *   0.0.0.0/0 10.96.0.21  /* default/b cluster IP */ tcp dpt:80
"""
BLOCKED = forward("-m set --match-set blocked src -j DROP")
SET_LISTING = "Name: blocked\nType: hash:ip\nRevision: 4\nHeader: family inet\nMembers:\n"
LIST_OF_SETS = "create a hash:net\nadd a {}\ncreate blocked list:set size 8\nadd blocked a\n"
ROUTES = """Kernel IP routing table
Destination Gateway     Genmask         Flags Metric Ref Use Iface
0.0.0.0     192.168.0.1 0.0.0.0         UG    0      0   0   eth0
10.244.1.11 0.0.0.0     255.255.255.255 UH    0      0   0   calia
10.244.1.12 0.0.0.0     255.255.255.255 UH    0      0   0   calib
"""
SSH = table("filter", ":INPUT DROP", ":FORWARD DROP", "-A INPUT -p tcp --dport 22 -j ACCEPT")
TO_SSH = "--from=203.0.113.9 --to=192.168.0.2:22"
IPVS = "TCP 192.168.0.2:30080 rr\n" + "".join(f"-> 10.244.{n}.12:8080 Masq 1 0 0\n" for n in (1, 2))
FTP = """table inet t {
ct helper h {
type "ftp" protocol tcp
}
chain f {
type filter hook forward priority filter; policy drop;
ct state established accept
tcp dport 21 ct helper set "h"
tcp dport 21 limit rate 10/minute accept
}
}
"""
ISTIO = table(
    "nat",
    "-A OUTPUT -m owner --uid-owner 1337 -j RETURN",
    "-A OUTPUT -p tcp -j REDIRECT --to-ports 15001",
)
FROM_NODE = "--from=node/this-node --to=10.96.0.20:80"
IN_T = {"family": "ip", "table": "t"}
BY_SOURCE = {"payload": {"protocol": "ip", "field": "saddr"}}
COUNTERS = {"counter": {"map": {"key": BY_SOURCE, "data": {"set": [["10.244.1.11", "c"]]}}}}
OBJECT_MAP = [
    {"table": {"family": "ip", "name": "t"}},
    {"counter": {**IN_T, "name": "c", "packets": 0, "bytes": 0}},
    {"chain": {**IN_T, "name": "f", "type": "filter", "hook": "forward", "prio": 0}},
    {"rule": {**IN_T, "chain": "f", "expr": [COUNTERS]}},
]
DIRECTLY = f"--from=10.244.1.11 --to=10.244.1.12:8080 {PODS}"

# The dump, the arguments, every ending's verdict and endpoint, and words in its reason or caveats.
CASES = {
    "pods behind the interface that the rules admit": (CALICO, TO_WEB, AT_WEB, "behind cali+"),
    "or that they drop for": (
        forward("-o cali+ -p tcp -m tcp --dport 8080 -j DROP"),
        TO_WEB,
        ("dropped", None),
        "behind cali+ (`ip route` would tell)",
    ),
    "one pod's interface among several": (
        forward("-i cali+ -j LOG", "-i cali123 -j ACCEPT", policy="DROP"),
        TO_WEB,
        ("unknown", None),
        "whether `-i cali123` is this pod's",
    ),
    "an uplink that the rules name": (
        SSH.replace("INPUT -p", "INPUT -i ens3 -p"),
        f"{TO_SSH} --node-address=192.168.0.2",
        ("delivered", "192.168.0.2:22"),
        "reaches other hosts by ens3",
    ),
    "no sockets": (LOCAL_DNS, TO_LOCAL_DNS, ("delivered", "169.254.20.10:53"), "`ss -lntu` would"),
    "sockets that lack it": (
        f"{LOCAL_DNS}udp 0 0 127.0.0.53:53 0.0.0.0:*\n",
        TO_LOCAL_DNS,
        ("rejected", None),
        "nothing on this-node listens on UDP port 53",
    ),
    "a health check": (
        HEALTH_CHECK,
        "--from=203.0.113.9 --to=node/this-node:32000",
        ("delivered", "192.0.2.11:32000"),
        "listens on 32000/TCP",
    ),
    "a NodePort with no rule": (
        forward(),
        "--from=203.0.113.9 --to=node/this-node:32000",
        ("rejected", None),
        "assumes that no program on this-node listens",
    ),
    "physdev either way": (KUBE_ROUTER, TO_WEB, AT_WEB, ""),
    "a transparent socket": (CILIUM + forward("-m mark --mark 0x200 -j DROP"), TO_WEB, AT_WEB, ""),
    "iptables -S": (COMMANDS + RULES, TO_WEB, AT_WEB, "has no filter table"),
    "iptables -nvL": (ROWS, TO_WEB, AT_WEB, "weren't listed are empty"),
    "a chain that wasn't listed": (
        ROWS,
        "--from=10.244.1.11 --to=10.96.0.21:80",
        ("unknown", None),
        "the dump lacks chain OTHER",
    ),
    "ipset list": (f"{BLOCKED}$ ipset list\n{SET_LISTING}10.0.0.1\n", TO_WEB, AT_WEB, ""),
    "with the client": (f"{BLOCKED}{SET_LISTING}10.244.1.11\n", TO_WEB, ("dropped", None), ""),
    "route -n": (ROUTES + forward("-i calia -j ACCEPT", "-i calib -j ACCEPT"), TO_WEB, AT_WEB, ""),
    "a missing set": (BLOCKED, TO_WEB, ("unknown", None), 'the dump lacks set "blocked"'),
    "both ways": (BLOCKED, TO_WEB, ("unknown", None), "dropped if that matches, and delivered to"),
    "list:set": (LIST_OF_SETS.format("10.244.9.0/24") + BLOCKED, TO_WEB, AT_WEB, ""),
    "that has it": (LIST_OF_SETS.format("10.244.1.0/24") + BLOCKED, TO_WEB, ("dropped", None), ""),
    "an address that may be the node's": (SSH, TO_SSH, ("dropped", None), "--node-address would"),
    "and is": (SSH, f"{TO_SSH} --node-address=192.168.0.2", ("delivered", "192.168.0.2:22"), ""),
    "endpoints that could be anywhere": (
        IPVS,
        "--from=203.0.113.9 --to=192.168.0.2:30080",
        ("unknown", None),
        "doesn't show which node has",
    ),
    "options in any order": (
        NAT.replace(WEB, "-m tcp --protocol TCP --dst 10.96.0.20 --dport http"),
        TO_WEB,
        AT_WEB,
        "",
    ),
    "fences and prose in a table": (
        "```\n" + NAT.replace("-A PRE", "```\nand then the rules:\n```\n-A PRE") + "```\n",
        TO_WEB,
        AT_WEB,
        "",
    ),
    "an elision": (NAT.replace("-A OUT", "...\n-A OUT"), TO_WEB, AT_WEB, "left out at: dump:6"),
    "rules that have lost their ports": (
        NAT.replace(" -m tcp --dport 80", ""),
        TO_WEB,
        AT_WEB,
        "too old to list them",
    ),
    "a limit and a helper": (
        FTP,
        f"--from=203.0.113.9 --to=10.244.1.12:21 {PODS}",
        ("delivered", "10.244.1.12:21"),
        "stays within `limit rate 10/minute`",
    ),
    "an owner": (ISTIO, FROM_NODE, ("delivered", "127.0.0.1:15001"), "not 1337 (--uid would tell)"),
    "that is given": (ISTIO, f"{FROM_NODE} --uid=1337", ("unreachable", None), ""),
    "a map of counters": (json.dumps({"nftables": OBJECT_MAP}), DIRECTLY, AT_WEB, ""),
    "a wrong port": (
        forward(),
        "--from=10.244.1.11 --to=10.96.0.20:81",
        ("unreachable", None),
        "default/web has this address on 80/TCP only",
    ),
    "a Service by its comment": (forward(), "--from=10.244.1.11 --to=svc/default/web", AT_WEB, ""),
}


@pytest.fixture
def trace(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def trace(dump, arguments):
        (tmp_path / "dump").write_text(dump)
        assert main(["trace", "-q", "-o", "json", "--dump=dump", *arguments.split()]) == 0
        return json.loads(capsys.readouterr().out)["outcomes"]

    return trace


@pytest.mark.parametrize("name", CASES)
def test_the_verdict_is_right_and_names_its_guess(trace, name):
    dump, arguments, ending, words = CASES[name]
    outcomes = trace(dump, arguments)
    assert {(each["verdict"], each["destination"]) for each in outcomes} == {ending}
    for each in outcomes:
        assert words in " ".join([each["reason"] or "", *each["caveats"]])


def test_a_guess_that_changes_nothing_is_not_mentioned(trace):
    [outcome] = trace(forward("-i cali+ -j ACCEPT", "-m limit --limit 1/s -j ACCEPT"), TO_WEB)
    assert not [each for each in outcome["caveats"] if "cali+" in each or "limit" in each]


def test_a_dump_that_shows_everything_needs_no_guess(trace):
    shown = f"{ROUTES}eth0 UP 192.168.0.2/24\nnet.ipv4.ip_forward = 1\n"
    [outcome] = trace(CALICO + shown, TO_WEB)
    assert not [each for each in outcome["caveats"] if "assumes" in each]


def test_only_the_share_that_depends_on_a_match_is_unknown(trace):
    other = (
        "-m statistic --mode random --probability 0.25 -j DNAT --to-destination 10.244.1.13:8080"
    )
    dump = forward("-d 10.244.1.13 -m ttl --ttl-eq 63 -j DROP")
    dump = dump.replace("-A KUBE-SVC-WEB -p", f"-A KUBE-SVC-WEB -p tcp {other}\n-A KUBE-SVC-WEB -p")
    shares = {each["verdict"]: each["probability"] for each in trace(dump, TO_WEB)}
    assert shares == pytest.approx({"delivered": 0.75, "unknown": 0.25})


def test_too_many_undecided_matches_end_as_unknown(trace):
    marks = [f"-m u32 --u32 {n} -j MARK --set-xmark {1 << n:#x}/{1 << n:#x}" for n in range(30)]
    assert [each["verdict"] for each in trace(forward(*marks), TO_WEB)] == ["unknown"]
