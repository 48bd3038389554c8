import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.kernel.iptables import rules as r
from proxy.kernel.iptables.parser import ParseError, parse_save
from proxy.kernel.iptables.writer import format_rule, format_tables
from tests.support.iptables import rule

DUMP = """\
root@node:~# iptables-save -c
# Warning: iptables-legacy tables present, use iptables-legacy-save to see them
*filter
:INPUT ACCEPT [10:840]
:FORWARD DROP [0:0]
:DOCKER - [0:0]
[3:180] -A FORWARD -o docker0 -m state --state RELATED,ESTABLISHED -j ACCEPT
[0:0] -A FORWARD -p icmp -m icmp --icmp-type 8 -m comment --comment "say \\"hi\\"" -g DOCKER
[0:0] -A DOCKER -p tcp -m tcp --sport 1024:65535 --dport 22 -m owner ! --uid-owner 0 -j LOG
COMMIT
root@node:~#
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_pasted_dump_is_read_with_each_rules_line(newline):
    dump = parse_save(DUMP.replace("\n", newline))
    table = dump.tables["filter"]
    assert table.policies == {"INPUT": "ACCEPT", "FORWARD": "DROP", "OUTPUT": "ACCEPT"}
    assert dump.lines == {("filter", "FORWARD"): [7, 8], ("filter", "DOCKER"): [9]}
    assert table.chains["FORWARD"][1].comment == 'say "hi"'
    assert table.chains["DOCKER"] == (
        r.Rule(
            (
                r.IpProtocol(6),
                r.Port(6, 1024, 65535, r.Side.SOURCE),
                r.Port(6, 22, 22),
                r.OpaqueMatch(("-m", "owner", "!", "--uid-owner", "0")),
            ),
            r.OpaqueTarget("LOG"),
        ),
    )
    assert parse_save(format_tables(dump.tables)).tables == dump.tables


@pytest.mark.parametrize(
    "text",
    [
        "-m recent --rcheck --hitcount 3 --name a --rsource",
        "-m recent --set --name a --mask 255.255.255.0 --rsource",
        "-m statistic --mode nth --every 2 --packet 0",
        "-m conntrack --ctstate NEW --ctdir REPLY",
        "-m addrtype --dst-type LOCAL --limit-iface-in",
        "-d 10.0.0.1/255.0.0.255",
        "! -f",
        "-j DNAT --to-destination 10.0.0.1-10.0.0.9:80",
        "-j DNAT --to-destination :80",
        "-j MASQUERADE --to-ports 1024-2048",
    ],
)
def test_what_the_types_cant_hold_stays_opaque_rather_than_being_simplified(text):
    [part] = rule(text).matches or [rule(text).target]
    assert isinstance(part, r.OpaqueMatch | r.OpaqueTarget)
    assert format_rule(rule(text)) == text


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("*nat\n:A - [0:0]\n-A A -j RETURN\n", "line 3: the dump is truncated"),
        ("*nat\n*filter\nCOMMIT", "line 2: the dump is truncated"),
        ("$ tail dump\n-A A -j RETURN\nCOMMIT", "line 2: the dump is truncated"),
        ("*nat\n-A A -j RETURN\nCOMMIT", "line 2: table nat declares no chain 'A'"),
        ('*nat\n-A OUTPUT -m comment --comment "a\nCOMMIT', "line 2: a quote is never closed"),
        ("*nat\n-A OUTPUT -j\nCOMMIT", "line 2: -j names no target"),
        ("*nat\n:OUTPUT REJECT\nCOMMIT", "line 2: a chain is declared as"),
        ("*gnat\nCOMMIT", "line 1: iptables has no table 'gnat'"),
        ("*nat\nCOMMIT\n*nat\nCOMMIT", "line 3: table nat appears twice"),
        ("*nat\n--More--\nCOMMIT", "line 2: expected a chain, a rule or COMMIT"),
        pytest.param("*nat\n-A OUTPUT" + " -f" * 4000, "line 2: a rule may be no", id="long"),
    ],
)
def test_an_error_names_its_line(text, complaint):
    with pytest.raises(ParseError, match=complaint):
        parse_save(text)


@given(st.text(st.characters(exclude_characters="\n\0")) | st.sampled_from(["!", "-j", "--x"]))
def test_any_comment_reads_back(text):
    written = r.Rule((r.Comment(text), r.Mark(1)), r.Verdict.DROP)
    assert rule(format_rule(written)) == written


WORDS = [*DUMP.split(), "recent", "statistic", "set", "DNAT", "--to-destination", "nan", ":", ""]


@given(st.lists(st.lists(st.sampled_from(WORDS), max_size=9), max_size=9))
def test_jumbled_rules_are_read_or_refused_by_line(lines):
    for words in lines:
        try:
            tables = parse_save(f"*filter\n-A INPUT {' '.join(words)}\nCOMMIT").tables
        except ParseError as error:
            assert error.line >= 2  # noqa: PT017 (either ending is right)
        else:
            assert tables["filter"].chains["INPUT"]
