"""Other programs' rules are walked, and one that isn't modelled matters only if the packet does."""

import pytest

from e2e.lab.objects import probe
from tests.support import foreign_rules
from tests.support.dumps import endings, fixture, on_node_1
from tests.support.foreign_rules import FAR, POD

TO_FAR = probe(POD, FAR, 8080)


@pytest.mark.parametrize(
    ("ruleset", "cases"),
    [
        (foreign_rules.nft_ruleset(), foreign_rules.NFT),
        (foreign_rules.IPSETS + foreign_rules.iptables_ruleset(), foreign_rules.IPTABLES),
    ],
    ids=["nft", "iptables"],
)
def test_each_statement_ends_as_it_does_in_the_lab(ruleset, cases):
    simulation, expected = on_node_1(ruleset), foreign_rules.expectations(cases)
    walked = {name: endings(simulation.trace(each)) for name, (each, _) in expected.items()}
    assert walked == {name: [ending] for name, (_, ending) in expected.items()}


def nft(*rules):
    """The first rule is on line 4, as in `iptables`."""
    return "\n".join(
        [
            "table ip other {",
            "chain forward {",
            "type filter hook forward priority 0; policy accept;",
            *rules,
            "}",
            "chain quiet {\nlog\n}",
            "}\n",
        ]
    )


def iptables(*rules):
    appended = [f"-A FORWARD {rule}" for rule in rules]
    return "\n".join(["*filter", ":quiet - [0:0]", "-A quiet -j LOG", *appended, "COMMIT\n"])


TTL, XT_TTL = "ip ttl 63", "-m ttl --ttl-eq 63"


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        (nft(f"{TTL} ip daddr 10.0.0.1 drop"), "delivered"),
        (nft(f"{TTL} accept"), "delivered"),
        (nft(f"{TTL} jump quiet"), "delivered"),
        (nft(f"{TTL} return"), "delivered"),
        (nft(f"{TTL} meta mark set 1"), "delivered"),
        (iptables(f"{XT_TTL} -j MARK --set-xmark 0x1/0x1"), "delivered"),
        (nft(f"{TTL} ip daddr vmap {{ 10.0.0.1 : drop }}"), "delivered"),
        (nft(f"{TTL} drop", "drop"), "dropped"),
        (nft(f"{TTL} reject", "reject"), "rejected"),
        (nft("udp dport 53 queue num 1"), "delivered"),
        (nft("meta nfproto 2 meta pkttype 0 ct direction 0 fib saddr oif 1 drop"), "dropped"),
        (nft("flow add @fast"), "delivered"),
        (iptables(f"{XT_TTL} -m mark --mark 0x1 -j DROP"), "delivered"),
        (iptables(f"{XT_TTL} -j ACCEPT"), "delivered"),
        (iptables(f"{XT_TTL} -j quiet"), "delivered"),
        (iptables(f"{XT_TTL} -j RETURN"), "delivered"),
        (iptables(f"{XT_TTL} -j DROP", "-j DROP"), "dropped"),
        (iptables(f"{XT_TTL} -j REJECT", "-j REJECT"), "rejected"),
        (iptables("-p ospf -j DROP", "! -p ipv6 -j REJECT"), "rejected"),
        (iptables("-p udp -j NFQUEUE --queue-num 1"), "delivered"),
    ],
)
def test_what_is_not_modelled_is_passed_over_if_the_end_is_the_same(text, verdict):
    assert [each.verdict for each in on_node_1(text).trace(TO_FAR)] == [verdict]


@pytest.mark.parametrize(
    ("ruleset", "rules", "part"),
    [
        (nft, [f"{TTL} drop"], TTL),
        (nft, [f"{TTL} accept", "drop"], TTL),
        (nft, [f"{TTL} return", "drop"], TTL),
        (nft, [f"{TTL} drop", "reject"], TTL),
        (nft, [f"{TTL} meta mark set 1", "meta mark 1 drop"], TTL),
        (nft, [f"{TTL} ip daddr vmap {{ {FAR} : drop }}"], TTL),
        (nft, ['fib daddr . iif oif "eth0" drop'], 'fib daddr . iif oif "eth0"'),
        (nft, ["tcp dport 8080 queue num 1"], "queue num 1"),
        (iptables, [f"{XT_TTL} -j DROP"], XT_TTL),
        (iptables, [f"{XT_TTL} -j ACCEPT", "-j REJECT"], XT_TTL),
        (iptables, [f"{XT_TTL} -j RETURN", "-j DROP"], XT_TTL),
        (iptables, [f"{XT_TTL} -j REJECT", "-j DROP"], XT_TTL),
        (iptables, [f"{XT_TTL} -j MARK --set-xmark 0x1/0x1", "-m mark --mark 1 -j DROP"], XT_TTL),
        (iptables, ["-p tcp -j NFQUEUE --queue-num 1"], "-j NFQUEUE --queue-num 1"),
        (iptables, ["-j TARPIT"], "-j TARPIT"),
    ],
)
def test_otherwise_it_is_unknown_with_the_rule_and_its_line(ruleset, rules, part):
    [outcome] = on_node_1(ruleset(*rules)).trace(TO_FAR)
    assert outcome.verdict == "unknown"
    assert outcome.reason.startswith(f"`{part}` is not modelled")
    assert outcome.reason.endswith(f"{rules[0]} (file1:4)")


@pytest.mark.parametrize(
    ("servers", "part"),
    [
        ("-A -t 192.168.0.1:80 -s rr\n-a -t 192.168.0.1:80 -r 10.244.2.11:80 -g -w 1", "direct"),
        ("-A -t 192.168.0.9:80 -s rr\n-A -t 192.168.0.1:0 -s rr -p 60", "for all ports"),
    ],
)
def test_ipvs_that_is_not_modelled_is_unknown_only_for_its_own_packets(servers, part):
    simulation = on_node_1(f"{servers}\n")
    [outcome] = simulation.trace(probe(POD, "192.168.0.1", 80))
    assert outcome.verdict == "unknown"
    assert part in outcome.reason
    assert outcome.reason.endswith("(file1:2)")
    assert [each.verdict for each in simulation.trace(TO_FAR)] == ["delivered"]


def test_a_rule_for_one_host_keeps_its_place_among_the_others():
    rules = [f"-d {FAR}/32 -j REJECT", "-d 10.244.0.0/16 -j DROP"]
    rules[1:1] = [f"-d 10.0.0.{number}/32 -j ACCEPT" for number in range(5)]
    verdicts = [
        on_node_1(iptables(*each)).trace(TO_FAR)[0].verdict for each in (rules, rules[::-1])
    ]
    assert verdicts == ["rejected", "dropped"]


def test_at_equal_priority_the_table_that_nft_lists_last_runs_first():
    listed = "table ip filter {\n}\n"
    for tables, verdict in (
        ([listed, nft("reject")], "rejected"),
        ([nft("reject"), listed], "dropped"),
    ):
        simulation = on_node_1(*tables, iptables("-j DROP"))
        assert [each.verdict for each in simulation.trace(TO_FAR)] == [verdict]
        assert any("At equal priority" in each for each in simulation.cluster.assumptions)


@pytest.mark.parametrize(
    ("sender", "verdict"), [("203.0.113.9", "rejected"), ("203.0.113.70", "dropped")]
)
def test_firewallds_zones_decide(sender, verdict):
    simulation = on_node_1(fixture("firewalld.nft"))
    [outcome] = simulation.trace(probe(sender, "192.168.0.1", 4000))
    assert (outcome.verdict, outcome.cause) == (verdict, "rule")
