"""A dump that is cut short, malformed or too large is refused, with its file and line."""

import pytest

from proxy.kernel.iptables.rules import OpaqueTarget
from simulator.dumps import limits
from simulator.dumps.reader import parse_dump
from simulator.model.cluster import InputError
from tests.support.dumps import fixture, plain_dumps, section

DUMPS = plain_dumps()


def refusal(text):
    with pytest.raises(InputError) as caught:
        parse_dump({"dump": text})
    return str(caught.value)


def first_table(form):
    text, end = DUMPS[form], {"nft": "\n}", "json": "]}\n", "iptables": "COMMIT"}[form]
    start = text.index("*nat") if form == "iptables" else 0
    return text[start : text.index(end, start)]


@pytest.mark.parametrize("form", ["nft", "json", "iptables"])
def test_a_table_that_is_cut_anywhere_is_named_as_truncated(form):
    table = first_table(form)
    for end in range(25, len(table), len(table) // 60):
        assert "the dump is truncated" in refusal(table[:end]), table[:end][-80:]


@pytest.mark.parametrize("form", ["nft", "iptables"])
def test_so_is_one_whose_start_has_scrolled_away(form):
    lines = f"{first_table(form)}\n{'}' if form == 'nft' else 'COMMIT'}".split("\n")
    for start in range(1, len(lines) - 1, 5):
        assert "the dump is truncated" in refusal("\n".join(lines[start:])), lines[start]


def test_a_collected_dump_may_not_end_even_between_two_programs():
    lines = fixture("upstream-ipvs.txt").splitlines(keepends=True)
    for end in range(1, len(lines), 7):
        assert "the dump is truncated" in refusal("".join(lines[:end])), lines[end - 1]


def test_ipvs_has_no_last_line_so_only_a_broken_one_shows_a_cut():
    text = section("upstream-ipvs.txt", "ipvsadm").rstrip()
    assert "the dump is truncated" in refusal(text[: text.rindex(" -r ") + 8])
    assert "this line has no end" in parse_dump({"dump": text}).assumptions[0]
    assert "the dump is truncated" in refusal(text[text.index("-a ") :])


def chain(*lines):
    return "\n".join(["table ip t {", "chain c {", *lines, "}", "}", ""])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "dump: no rules are here"),
        ("Permission denied (you must be root)\n", "dump: no rules are here"),
        (
            "Chain INPUT (policy DROP)\ntarget prot opt source destination\n",
            "dump:1: iptables -L hides",
        ),
        ("-N KUBE-SERVICES\n", "dump:1: the dump is truncated: no built-in chain leads"),
        ("-P INPUT DROP\n-A INPUT -p tcp\n-j ACCEPT\n", "dump:3: this seems to be the rest of"),
        ("*nat\n-A OUTPUT -j DNAT --to 10.0.0.1:80\n80\nCOMMIT\n", "dump:3: expected a chain"),
        (
            "Name: a\nType: hash:ip\nNumber of entries: 2\nMembers:\n10.0.0.1\n",
            "1 of its 2 entries",
        ),
        ("LISTEN 0 128 *:ssh *:*\n", "dump:1: this socket has a name in place of a number"),
        ("gateway * 255.0.0.0 U 0 0 0 eth0\n", "dump:1: 'gateway' is no network; use route -n"),
        (
            "eth0: flags=4163<UP,BROADCAST>  mtu 1500\n",
            "dump:1: this is from ifconfig; use ip address",
        ),
        ("eth0      Link encap:Ethernet  HWaddr 02:00\n", "dump:1: this is from ifconfig"),
        (chain() + "inet 10.0.0.5  netmask 255.255.255.0\n", "dump:5: this is from ifconfig"),
        ("inet addr:10.0.0.5  Mask:255.255.255.0\n", "dump:1: this is from ifconfig"),
        ("add gone 10.0.0.1,tcp:80\n", "dump:1: the dump is truncated: no line above creates"),
        ("add gone fd00::1 timeout 5\n", "dump:1: the dump is truncated: no line above creates"),
        ("create whole hash:ip\nadd who", "dump:2: the dump is truncated"),
        ("create a hash:ip\nadd a words\n", "dump:2: 'words' is no entry"),
        ("apiVersion: v1\n", "dump:1: this is a manifest"),
        ("-A -t node-1:http -s rr\n", "dump:1: 'node-1:http' is no IP:PORT; ipvsadm needs -n"),
        ("create a hash:ip\nadd a 10.0.0.256\n", "dump:2: '10.0.0.256' is no entry of a hash:ip"),
        ('*nat\n-A OUTPUT -m comment --comment "a\nCOMMIT\n', "dump:2: a quote is never closed"),
        ("*nat\n:a - [0:0]\n-A a -j a\nCOMMIT\n", "dump:3: chain a leads back to itself"),
        ("*raw\n-A OUTPUT -j MASQUERADE\nCOMMIT\n", "dump:2: table raw can't do NAT"),
        ("*raw\n-A OUTPUT -s ::1 -d 10.0.0.1\nCOMMIT\n", "dump:2: the rest of this table is IPv6"),
        (chain("jump c"), "dump:3: chain c leads back to itself"),
        (chain("jump gone"), "dump:3: the dump is truncated: it has no chain gone"),
        (chain("ip daddr vmap { 10.0.0.1 : goto gone }"), "dump:3: the dump is truncated"),
        (chain("ip daddr @gone drop"), "dump:3: the dump is truncated: it has no set gone"),
        (chain("type filter hook nowhere priority 0;"), "dump:3: expected: type TYPE hook HOOK"),
        (chain("type filter hook input priority 0;", "masquerade"), "dump:4: only a chain of"),
        (chain() * 2, "dump:5: table t was already given at dump:1"),
        ('{"nftables": [{"rule": {}}]}\n', 'dump:1: entry 1 of "nftables" is not as nft writes'),
        ('{\n"nftables": [,]}\n', "dump:2: not valid JSON"),
        (fixture("upstream-nftables.txt") * 2, "a second node's dump starts here"),
    ],
    ids=lambda value: value[:40],
)
def test_the_error_names_the_line_and_the_cause(text, message):
    assert message in refusal(text)


@pytest.mark.parametrize(
    "end",
    [
        "-j KUBE-SEP-GONE",
        "-g KUBE-SEP-GONE",
        "-j DOCKER",
        "-j KUB",
        "-j RE>",
        "-p tcp -m tcp --dpo>",
    ],
)
def test_a_missing_chain_or_a_rule_cut_at_the_screens_edge_is_a_truncation(end):
    assert "dump:2: the dump is truncated" in refusal(f"*nat\n-A OUTPUT {end}\nCOMMIT\n")


@pytest.mark.parametrize("name", ["TARPIT", "AUDIT", "NOTRACK"])
def test_an_extension_needs_no_declaration(name):
    dump = parse_dump({"dump": f"*raw\n-A OUTPUT -j {name}\nCOMMIT\n"})
    [table] = dump.kernel.iptables.tables.values()
    assert table.chains["OUTPUT"][0].target == OpaqueTarget(name)


def ladder(depth):
    chains = "".join(f"chain c{n} {{\njump c{n + 1}\n}}\n" for n in range(depth))
    return f"table ip t {{\n{chains}chain c{depth} {{\n}}\n}}\n"


@pytest.mark.parametrize(
    ("make", "limit", "message"),
    [
        (lambda n: chain() + "hello\n" * n, limits.MAX_STRAY_LINES, "over 10,000 lines"),
        (lambda n: chain() + '{"nftables": []}\n' * n, limits.MAX_JSON_DOCUMENTS, "20 JSON"),
        (lambda n: chain("counter " * n), limits.MAX_STATEMENTS - 1, "256 statements"),
        (ladder, limits.MAX_DEPTH, "more than 60 others"),
    ],
    ids=["stray lines", "JSON documents", "statements", "depth"],
)
def test_a_dump_is_taken_up_to_each_limit_and_no_further(make, limit, message):
    assert parse_dump({"dump": make(limit)}).kernel.nftables.tables
    assert message in refusal(make(limit + 1))


def test_too_many_lines_are_refused():
    assert "limit of 5,000,000 lines" in refusal("\n" * (limits.MAX_LINES + 1))
