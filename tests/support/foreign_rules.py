"""Rules as other programs write them, each with how it ends a connection on `small_cluster`.

All go on node-1 at once: each has a port of its own. The lab holds the endings to a real kernel.
"""

from typing import NamedTuple

from msgspec.structs import replace

from e2e.lab.objects import probe

POD = "default/pod-1-1"
NEAR, FAR, FAR6, VIP = "10.244.1.12", "10.244.2.11", "fd00:10:244:2::11", "198.51.100.1"
REJECTED = ("rejected", None, None)


class Case(NamedTuple):
    # Each is "HOOK: RULE". PORT stands for the case's port.
    rules: list[str]
    # The verdict, the endpoint and the source that it sees.
    ending: tuple
    address: str = FAR
    sender: str = POD
    protocol: str = "TCP"


def reaches(endpoint=f"{FAR}:PORT", source="10.244.1.11"):
    return ("delivered", endpoint, source)


def _matches(fitting, others, template):
    return [
        *(Case([template.format(match)], REJECTED) for match in fitting),
        *(Case([template.format(match)], reaches()) for match in others),
    ]


_NFT_SETS = """
    set ranges {
        type ipv4_addr
        flags interval
        elements = { 10.0.0.1, 10.244.1.8-10.244.1.11,
                 172.16.0.0/12 }
    }
    set interfaces {
        type ifname . ifname
        elements = { "cni0" . "eth0" }
    }
    set groups {
        type devgroup
    }
    set seen {
        type ipv4_addr
        size 65535
        flags dynamic,timeout
        timeout 1h
    }
    map targets {
        type ipv4_addr : ipv4_addr . inet_service
        elements = { 198.51.100.1 : 10.244.1.12 . 8080 }
    }
    chain refuse {
        reject with icmpx port-unreachable
    }
    chain watch {
        limit rate 1/minute counter packets 0 bytes 0
    }
"""
_NFT_HOOKS = {
    "raw": "filter hook prerouting priority raw",
    "prerouting": "nat hook prerouting priority dstnat + 5",
    "output": "nat hook output priority -100",
    "forward": "filter hook forward priority filter - 1",
    "postrouting": "nat hook postrouting priority srcnat",
}
_TRANSLATED = f"prerouting: dnat ip to {FAR}"

NFT = [
    *_matches(
        [
            "ip saddr { 10.0.0.1, 10.244.1.0/24 }",
            "ip saddr 10.244.1.2-10.244.1.11",
            "ip saddr @ranges",
            "ip daddr != @ranges",
            "ip saddr & 0.0.0.255 == 0.0.0.11",
            "ip saddr . meta l4proto { 10.244.1.11 . tcp, 10.244.1.12 . udp }",
            "ip protocol tcp",
            "tcp dport >= PORT",
            "tcp dport <= PORT",
            "tcp dport 1-PORT",
            "tcp sport > 1023",
            "tcp flags syn",
            "tcp flags syn / fin,syn,rst,ack",
            "tcp flags & (syn | ack) == syn",
            'iifname "cni*" oifname != "cni*"',
            'iifname { "lo", "cni0" }',
            'iif "cni0"',
            "iifname . oifname @interfaces",
            "meta nfproto ipv4",
            "meta pkttype host",
            "meta l4proto { tcp, udp }",
            "meta mark set 0x00000100 meta mark > 0x000000ff",
            "meta mark set 0x00000180 meta mark 0x000000ff-0x00000200",
            "meta mark set 3 meta mark set meta mark & 0xfffffffe | 0x00000004 meta mark 6",
            "ct mark set 0x00000007 meta mark set ct mark meta mark 0x00000007",
            "ct state { established, new }",
            "ct state related,new",
            "ct state ! established",
            "ct status & dnat != dnat",
            "ct direction original",
            "fib daddr type != local",
            "fib saddr . iif oif exists",
            "update @seen { ip saddr } ip saddr @seen",
            'counter packets 0 bytes 0 log prefix "a { b } # c" level debug',
        ],
        [
            "ip saddr != { 10.0.0.1, 10.244.1.0/24 }",
            "ip daddr @ranges",
            "ip6 saddr != ::1",
            "tcp dport > PORT",
            "tcp dport < PORT",
            "udp dport PORT",
            "tcp flags fin,rst",
            "icmp type echo-request",
            'iifname "cni"',
            "meta nfproto ipv6",
            "meta pkttype multicast",
            "meta mark set 0x00000100 meta mark < 0x000000ff",
            "ct state invalid,untracked",
            "ct status dnat",
            "ct direction reply",
            "fib saddr . mark . iif oif missing",
            # What isn't modelled, in rules that the packet fails anyway.
            "ip ttl 63 ip saddr 10.0.0.1",
            "iifgroup @groups udp sport 1",
            "udp checksum 8",
        ],
        "forward: {} reject",
    ),
    Case(["forward: ip daddr vmap { 10.244.2.0/24 : goto refuse, 10.0.0.1 : drop }"], REJECTED),
    Case(["forward: reject with tcp reset"], REJECTED),
    Case(["forward: reject with tcp reset"], reaches(), protocol="UDP"),
    Case(["forward: ip6 daddr fd00:10:244::/48 reject"], REJECTED, FAR6),
    Case(["forward: limit rate 1/hour reject"], REJECTED),
    Case(["forward: limit rate over 1/hour reject"], reaches()),
    Case([f"output: meta skuid 0 dnat ip to {FAR}"], reaches(source="192.168.0.1"), VIP, "node-1"),
    Case(["forward: ip ttl 63 jump watch"], reaches()),
    Case(["forward: ip ttl 1 reject", "forward: reject"], REJECTED),
    Case(["raw: notrack", "forward: ct state untracked reject"], REJECTED),
    Case([_TRANSLATED], reaches(), VIP),
    Case([_TRANSLATED, f"forward: ct original ip daddr {VIP} reject"], REJECTED, VIP),
    Case([_TRANSLATED, f"forward: ct original ip daddr {FAR} reject"], reaches(), VIP),
    Case(
        [_TRANSLATED, "forward: meta l4proto tcp ct original proto-dst PORT reject"], REJECTED, VIP
    ),
    Case(["prerouting: meta nfproto ipv4 meta l4proto tcp dnat to :8080"], reaches(f"{FAR}:8080")),
    Case(
        ["prerouting: meta l4proto tcp dnat ip to ip daddr map @targets"],
        reaches(f"{NEAR}:8080"),
        VIP,
    ),
    Case(
        [f"prerouting: dnat ip to ip daddr map {{ {VIP} : {NEAR} }}"], reaches(f"{NEAR}:PORT"), VIP
    ),
    Case(
        [f"prerouting: meta l4proto tcp dnat ip to numgen random mod 1 map {{ 0 : {FAR} . 8080 }}"],
        reaches(f"{FAR}:8080"),
        VIP,
    ),
    Case(
        [f"prerouting: meta l4proto tcp dnat ip6 to [{FAR6}]:8080"],
        reaches(f"[{FAR6}]:8080", "fd00:10:244:1::11"),
        "fd00:10:96::1",
    ),
    Case([f"output: dnat ip to {FAR}"], reaches(source="192.168.0.1"), VIP, "node-1"),
    Case(["prerouting: meta l4proto tcp redirect to :9"], REJECTED),
    Case(["postrouting: snat ip to 10.244.1.1"], reaches(source="10.244.1.1")),
    Case(
        ["postrouting: meta l4proto tcp masquerade to :2000-3000 random"],
        reaches(source="192.168.0.1"),
    ),
]

_IPTABLES_HOOKS = {
    "raw": ("raw", "PREROUTING"),
    "prerouting": ("nat", "PREROUTING"),
    "forward": ("filter", "FORWARD"),
    "output": ("filter", "OUTPUT"),
    "postrouting": ("nat", "POSTROUTING"),
}
IPSETS = """create none hash:ip
create near hash:net
add near 10.244.1.0/24
create all-sets list:set
add all-sets none
add all-sets near
"""
_MARKED = "prerouting: -j CONNMARK --set-xmark 0x6/0xf"

IPTABLES = [
    *_matches(
        [
            "-m iprange --src-range 10.244.1.2-10.244.1.11",
            "-m iprange ! --dst-range 10.244.1.2-10.244.1.11",
            "-m pkttype --pkt-type unicast",
            "-m connmark --mark 0x0",
            "-m addrtype ! --src-type LOCAL --limit-iface-out",
            "-m tcp",
        ],
        ["-m pkttype --pkt-type multicast", "-m ttl --ttl-eq 63 -m mark --mark 0x1"],
        "forward: {} -j REJECT",
    ),
    Case(["raw: -m rpfilter --validmark --invert -j DROP"], reaches()),
    Case(
        ["raw: -m rpfilter -j CT --notrack", "forward: -m conntrack --ctstate UNTRACKED -j REJECT"],
        REJECTED,
    ),
    Case([_MARKED, "forward: -m connmark --mark 0x2/0x3 -j REJECT"], REJECTED),
    Case(
        [
            _MARKED,
            "prerouting: -j CONNMARK --restore-mark --nfmask 0xffffffff --ctmask 0x4",
            "forward: -m mark --mark 0x4 -j REJECT",
        ],
        REJECTED,
    ),
    Case(["forward: -m limit --limit 1/hour -j REJECT"], REJECTED),
    Case(["forward: -m recent --rcheck --hitcount 3 --name few -j REJECT"], reaches()),
    Case(["forward: -m set --match-set all-sets src -j REJECT"], REJECTED),
    Case(["forward: -m set --match-set all-sets dst -j REJECT"], reaches()),
    Case(["raw: -m socket --transparent -j DROP"], reaches()),
    Case(["raw: -m socket -j DROP"], reaches()),
    Case(["postrouting: -m owner --socket-exists -j MASQUERADE"], reaches()),
    Case(["postrouting: -m owner ! --uid-owner 0 -j MASQUERADE"], reaches(source="192.168.0.1")),
    Case(["output: -m owner --uid-owner 0-9 -j REJECT"], REJECTED, sender="node-1"),
    Case(
        ["output: -m owner --gid-owner 7 -j REJECT"], reaches(source="192.168.0.1"), FAR, "node-1"
    ),
    Case(["prerouting: -j REDIRECT --to-ports 9"], REJECTED),
    Case(["postrouting: -j MASQUERADE --random"], reaches(source="192.168.0.1")),
]


def _numbered(cases):
    return enumerate(cases, start=9000)


def _placed(cases):
    for port, case in _numbered(cases):
        for each in case.rules:
            hook, _, rule = each.replace("PORT", str(port)).partition(": ")
            yield port, hook, rule


def nft_ruleset():
    chains = "".join(
        f"chain {hook} {{\ntype {attachment}; policy accept;\n"
        + "".join(f"th dport {port} {rule}\n" for port, at, rule in _placed(NFT) if at == hook)
        + "}\n"
        for hook, attachment in _NFT_HOOKS.items()
    )
    return f"table inet foreign {{{_NFT_SETS}{chains}}}\n"


def iptables_ruleset():
    tables = {}
    for port, hook, rule in _placed(IPTABLES):
        table, chain = _IPTABLES_HOOKS[hook]
        tables.setdefault(table, []).append(
            f"-A {chain} -p tcp -m multiport --dports {port} {rule}\n"
        )
    return "".join(f"*{table}\n{''.join(rules)}COMMIT\n" for table, rules in tables.items())


def _by_root(sent):
    return replace(sent, sender=replace(sent.sender, user=0, group=0))


def expectations(cases):
    """By a name for each case: its probe and its ending."""
    return {
        f"{port} {case.rules[-1]}": (
            _by_root(probe(case.sender, case.address, port, case.protocol)),
            tuple(part and part.replace("PORT", str(port)) for part in case.ending),
        )
        for port, case in _numbered(cases)
    }
