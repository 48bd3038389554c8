"""A dump gives the same outcomes in every format, and however it was pasted."""

import json
import re

import pytest

from e2e.lab.objects import probe
from simulator.dumps.reader import parse_dump, read_dump
from tests.support.dumps import endings, fixture, line_of, on_node_1, plain_dumps, section

DUMPS = plain_dumps()
WEB = probe("default/pod-1-1", "10.96.0.20", 80)
TO_BOTH_PODS = [
    ("delivered", "10.244.1.12:8080", "10.244.1.11"),
    ("delivered", "10.244.2.11:8080", "10.244.1.11"),
]
WARNING = "# Warning: iptables-legacy tables present, use iptables-legacy-save to see them"


def in_the_middle(text, line):
    head, _, tail = text.partition("\n")
    lines = tail.split("\n")
    return "\n".join([head, *lines[:7], line, *lines[7:]])


PASTES = {
    "as printed": lambda text: text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "through two terminals": lambda text: text.replace("\n", "\r\r\n"),
    "between prompts": lambda text: f"[root@node-1 ~]# sudo dump | less\n{text}[root@node-1 ~]# ",
    "in colour": lambda text: f"\x1b[?2004l\x1b[01;32mroot@node-1\x1b[00m:~# dump\n{text}",
    "in a Markdown fence": lambda text: f"It stopped working:\n\n```console\n{text}```\n",
    "indented": lambda text: "".join(f"    {line}  \n" for line in text.splitlines()),
    "from a web page": lambda text: text.replace("\t", "    ").replace(" ", "\xa0"),
    "without its last line break": lambda text: text.rstrip(),
    "with a warning": lambda text: f"{WARNING}\n{in_the_middle(text, WARNING)}",
    "with counters": lambda text: re.sub("^-A (?!-)", "[12:3456] -A ", text, flags=re.MULTILINE),
}


@pytest.mark.parametrize("paste", PASTES)
@pytest.mark.parametrize("form", DUMPS)
def test_it_leads_to_the_same_pods(form, paste):
    assert endings(on_node_1(PASTES[paste](DUMPS[form])).trace(WEB)) == TO_BOTH_PODS


@pytest.mark.parametrize("paste", PASTES)
@pytest.mark.parametrize("form", ["nft", "iptables", "ipvs"])
def test_every_rule_is_cited_by_the_line_that_it_is_on(form, paste):
    text = PASTES[paste](DUMPS[form])
    lines = text.replace("\xa0", " ").split("\n")
    sites = [hop.site for hop in on_node_1(text).trace(WEB)[0].hops if hop.site]
    assert sites
    for site in sites:
        assert site.rule in lines[int(site.origin.removeprefix("file1:")) - 1]


def test_json_may_be_indented_and_cites_handles():
    text = json.dumps(json.loads(DUMPS["json"]), indent=2)
    outcomes = on_node_1(f"$ nft -j list ruleset | jq\n{text}\n").trace(WEB)
    assert endings(outcomes) == TO_BOTH_PODS
    origins = [hop.site.origin for hop in outcomes[0].hops if hop.site]
    assert all(re.fullmatch(r"file1:2, handle \d+", each) for each in origins)


def test_json_and_text_load_to_the_same_rules():
    text, as_json = (parse_dump({"": DUMPS[form]}).kernel.nftables for form in ("nft", "json"))
    assert len(text.tables) == 2
    for name, table in text.tables.items():
        assert table.chains == as_json.tables[name].chains
        assert table.elements == as_json.tables[name].elements


def test_the_table_of_ipvsadm_loads_as_its_save_does():
    texts = section("upstream-ipvs.txt", "ipvsadm"), fixture("ipvsadm-list.txt")
    saved, listed = (parse_dump({"": text}).kernel.ipvs.services for text in texts)
    assert len(saved) > 5
    assert listed == saved


def test_curled_quotes_are_straightened():
    text = re.sub('"([^"]*)"', "\u201c\\1\u201d", DUMPS["iptables"])
    assert endings(on_node_1(text).trace(WEB)) == TO_BOTH_PODS


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_may_have_been_saved_on_windows(encoding, tmp_path):
    (file := tmp_path / "dump.txt").write_text(DUMPS["iptables"], encoding, newline="\r\n")
    expected = parse_dump({"": DUMPS["iptables"]}).kernel.iptables.tables
    assert read_dump([str(file)]).kernel.iptables.tables == expected


def test_each_programs_output_may_have_a_file_of_its_own():
    parts = [section("upstream-ipvs.txt", each) for each in ("ipvsadm", "ipset", "iptables")]
    assert endings(on_node_1(*parts).trace(WEB)) == TO_BOTH_PODS


def test_stray_lines_are_owned_up_to():
    text = f"{DUMPS['nft']}Connection to node-1 closed.\n"
    [note] = parse_dump({"dump": text}).assumptions
    assert note.endswith(f"no program's dump: dump:{line_of(text, 'Connection to')}.")


@pytest.mark.parametrize(
    "addresses",
    [
        "2: eth0@if7: <UP> mtu 1500\n    link/ether 02:00:00:00:00:01\n    inet 10.0.0.5/24 brd x",
        "2: eth0    inet 10.0.0.5/24 brd 10.0.0.255 scope global eth0\\       valid_lft forever",
        "eth0@if7         UP             10.0.0.5/24 fe80::1/64",
    ],
    ids=["in full", "oneline", "brief"],
)
def test_ip_address_is_read_in_each_of_its_forms(addresses):
    [held] = parse_dump({"": f"{DUMPS['nft']}{addresses}\n"}).addresses
    assert (held.interface, held.address, held.prefix_length) == ("eth0", bytes([10, 0, 0, 5]), 24)


def test_a_route_with_several_next_hops_takes_the_first():
    routes = "10.97.0.0/16 \n\tnexthop via 10.0.0.2 dev eth1 weight 1\n\tnexthop dev eth2\n"
    [route] = parse_dump({"": DUMPS["nft"] + routes}).routes
    assert (str(route.destination), route.interface) == ("10.97.0.0/16", "eth1")
