from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from proxy.backends.iptables.keys import port_key, prefix_matches
from proxy.backends.iptables.tree import Tree, TreeSpec
from proxy.kernel.iptables import rules as r
from proxy.net import Transport, parse_address

SPEC = TreeSpec(table="nat", root="ROOT", stem="KUBE-SVC-A-", address_size=16)
BASE = int.from_bytes(parse_address("fd00::"))


def entry(key):
    return (r.Rule(prefix_matches(key, 16), r.Verdict.ACCEPT),)


def keys_of(shift, first, count, spreads_ports):
    """A run of addresses, or of one address's ports."""
    for n in range(first, first + count):
        address = (BASE + ((first if spreads_ports else n) << shift)).to_bytes(16)
        yield port_key(address, list(Transport)[n % 3], n * 37 if spreads_ports else 80)


RUNS = st.tuples(
    st.sampled_from([0, 3, 16, 64]), st.integers(0, 200), st.integers(1, 90), st.booleans()
)


@given(st.lists(st.tuples(RUNS, st.booleans()), max_size=6), st.sampled_from([1, 2, 3, 8]))
def test_the_chains_depend_on_the_keys_and_not_on_their_history(steps, deepest):
    with patch("proxy.backends.iptables.tree._MAX_DEPTH", deepest):
        assert_history_is_forgotten(steps)


def assert_history_is_forgotten(steps):
    tree, present = Tree(SPEC), set()
    chains = tree.change({})
    for run, is_removal in steps:
        keys = set(keys_of(*run))
        edits = dict.fromkeys(keys & present) if is_removal else {key: entry(key) for key in keys}
        present = present - keys if is_removal else present | keys
        chains |= tree.change(edits)
    fresh = Tree(SPEC).change({key: entry(key) for key in present})
    assert {name: rules for name, rules in chains.items() if rules is not None} == fresh
    assert sorted(leaves(fresh, "ROOT", ()), key=repr) == sorted(map(entry, present), key=repr)


def leaves(chains, name, above):
    """Every entry, once the jumps above it are seen to admit its packets."""
    for rule in chains[name]:
        if rule.next_chain:
            yield from leaves(chains, rule.next_chain, (*above, *rule.matches))
            continue
        destination, protocol, port = rule.matches
        for match in above:
            match match:
                case r.Destination(cidr):
                    assert destination.cidr.first in cidr
                case r.Port(_, first, last):
                    assert first <= port.first <= last
                case _:
                    assert match == protocol
        yield (rule,)


def test_addresses_that_part_at_every_digit_stay_within_the_kernels_jump_limit():
    keys = {key for shift in range(0, 112, 4) for key in keys_of(shift, 1, 15, False)}
    chains = Tree(SPEC).change({key: entry(key) for key in keys})

    def depth(name):
        return max(
            (1 + depth(each.next_chain) for each in chains[name] if each.next_chain), default=0
        )

    assert depth("ROOT") == 8
    assert len(list(leaves(chains, "ROOT", ()))) == len(keys)
