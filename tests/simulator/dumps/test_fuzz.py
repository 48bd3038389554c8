"""Whatever is done to a dump, it is traced, or refused with a line number."""

import json
import re
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.settings import Settings
from simulator.dumps import clues
from simulator.dumps.reader import parse_dump
from simulator.dumps.sketch import Sketch
from simulator.model.cluster import InputError
from simulator.views.story import tell
from tests.support import foreign_rules
from tests.support.dumps import fixture, plain_dumps, section

DUMPS = plain_dumps()
SAMPLES = {
    "nft": DUMPS["nft"].partition("table ip6")[0],
    "json": DUMPS["json"],
    "iptables": section("upstream-iptables.txt", "iptables"),
    "ipvs": section("upstream-ipvs.txt", "iptables|ipset|ipvsadm"),
    "ipvs table": fixture("ipvsadm-list.txt"),
    "ip": "-A -t 10.96.0.20:80 -s rr\n" + fixture("ip-address-and-route.txt"),
    "foreign nft": re.sub(r"th dport \d+ ", "", foreign_rules.nft_ruleset()),
    "foreign iptables": re.sub(r"--dports \d+", "--dports 80", foreign_rules.iptables_ruleset()),
    "listed": fixture("listings.txt"),
    "calico": fixture("like-calico.ipset") + fixture("like-calico.txt"),
}
CONNECTIONS = [
    ("10.244.1.11", "10.96.0.20:80"),
    ("203.0.113.9", "198.51.100.1:80"),
    ("node/this-node", "192.168.0.1:30081"),
    ("fd00:10:244:1::11", "[fd00:10:96::1]:80"),
]
ODD_WORDS = [
    *("", "{", "}", '"', ",", ".", ":", "!", "!=", "-", "#", "@", "*", "/", "(", "\\", "\n"),
    *("0", "-1", "65536", "4294967296", "9" * 5000, "²", "٣", "é", "\0", "nan"),
    *("::", "::1", "::/0", "0.0.0.0", "0.0.0.0/0", "127.0.0.1", "[::1]:80", "10.0.0.1/33"),
]
ODD_VALUES = [None, True, -1, 2**64, 1.5, "", "{", "a\nb", [], [[]], {}, {"set": []}]


def check(text):
    try:
        dump = parse_dump({"dump": text})
    except InputError as error:
        refusal = str(error)
    else:
        return trace(dump)
    assert re.match(r"dump:\d+|dump: no rules are here", refusal)
    assert refusal.isprintable()
    assert len(refusal) < 500
    return None


def trace(dump):
    list(clues.gaps(dump, "nftables"))
    sketch = Sketch([dump], Settings(cluster_cidrs=clues.cluster_cidrs(dump)))
    for ends in CONNECTIONS:
        try:
            probe = sketch.probe(*ends)
            sketch.meet_endpoints(probe)
            story = tell(sketch.simulation, probe)
        except InputError:
            continue  # Such as a node that has no address of the family.
        assert sum(each.outcome.probability for each in story.endings) == pytest.approx(1)


def damage_text(text, random):
    lines, words = text.split("\n"), text.split()
    for _ in range(random.choice([1, 1, 2, 6])):
        at, kind = random.randrange(len(lines)), random.random()
        if kind < 0.1:
            lines[at] = ""
        elif kind < 0.25:
            lines.insert(random.randrange(len(lines)), lines[at])
        elif kind < 0.35:
            lines[at] = lines[at][: random.randint(0, len(lines[at]))]
        else:
            parts = re.split(r"([ ,:/])", lines[at]) if kind < 0.6 else re.split("( )", lines[at])
            parts[random.randrange(0, len(parts), 2)] = random.choice(
                random.choice([ODD_WORDS, words])
            )
            lines[at] = "".join(parts)
    return "\n".join(lines)


def places_in(value):
    if isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield value, key
            yield from places_in(member)


def damage_json(text, random):
    document = json.loads(text)
    places = list(places_in(document))
    for holder, key in random.sample(places, random.choice([1, 1, 3])):
        other, its_key = random.choice(places)
        holder[key] = json.loads(
            json.dumps(random.choice([other[its_key], random.choice(ODD_VALUES)]))
        )
    return json.dumps(document)


@pytest.mark.parametrize("seeds", [range(12), pytest.param(range(12, 600), marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_dump_is_traced_or_refused(name, seeds):
    damage = damage_json if name == "json" else damage_text
    for seed in seeds:
        try:
            check(damage(SAMPLES[name], Random(seed)))
        except Exception as error:
            error.add_note(f"with seed {seed}")
            raise


def rules_from(sample):
    words = st.sampled_from(sorted({*SAMPLES[sample].split(), *ODD_WORDS}))
    return st.lists(words, max_size=12).map(" ".join)


@given(rules_from("foreign nft"), st.sampled_from(["nat", "filter"]))
def test_any_words_as_a_rule_of_nft(rule, kind):
    base = f"type {kind} hook prerouting priority 0;"
    check(f"table inet t {{\nchain c {{\n{base}\n{rule}\n}}\n}}\n")


@given(rules_from("foreign iptables"), st.sampled_from(["nat", "mangle"]))
def test_any_words_as_a_rule_of_iptables(rule, table):
    check(f"*{table}\n-A PREROUTING {rule}\nCOMMIT\n")


@given(st.binary().map(lambda data: data.decode(errors="replace")))
def test_any_text(text):
    check(text)
