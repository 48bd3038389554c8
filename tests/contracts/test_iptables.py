import errno
import subprocess

import pytest

from proxy.kernel.ipset.api import SetSpec, SetType
from proxy.kernel.iptables import rules as r
from proxy.kernel.iptables.api import (
    FILTER,
    MANGLE,
    NAT,
    DeleteChain,
    DeleteRule,
    PrependRule,
    SetChain,
    SetPolicy,
    Table,
)
from proxy.kernel.iptables.linux import LinuxIptables
from proxy.kernel.iptables.programs import Variant
from proxy.kernel.linux import LinuxKernel
from proxy.net import Family
from tests.support.errors import refused
from tests.support.iptables import VARIANTS, chain, contents, kernel_of_variant, rule

V4, V6 = Family


@pytest.fixture(params=VARIANTS)
def kernel(request):
    return kernel_of_variant(request)


@pytest.fixture
def iptables(kernel):
    return kernel.iptables


def test_a_table_that_was_never_written_is_empty(iptables):
    assert iptables.read(V4, NAT) == Table.empty(NAT)
    assert iptables.read_chain(V6, FILTER, "INPUT") == ()
    assert iptables.read_chain(V6, FILTER, "OURS") is None


@pytest.mark.parametrize(
    ("family", "host", "network", "place"),
    [
        (V4, "10.0.0.1", "10.1.0.0/16", "10.0.0.1:80"),
        (V6, "fd00::1", "fd00:1::/61", "[fd00::1]:80"),
    ],
)
def test_every_typed_match_and_target_reads_back_as_written(kernel, family, host, network, place):
    iptables = kernel.iptables
    kernel.ipsets.create(SetSpec("pairs", SetType.IP_PORT, family))
    iptables.add_counter("seen")
    tables = {
        FILTER: chain(
            "OURS",
            f"! -s {network} -d {host} -i veth+ ! -o eth0 ! -p 47 -j ACCEPT",
            "-p tcp -m tcp ! --sport 1000:2000 -j DROP",
            "-p udp -m udp --dport 53",
            "-p sctp -m sctp --dport 0:4095 -j RETURN",
            "-p udp -m multiport ! --ports 1,5:9 -m multiport --sports 7 -j REJECT",
            "-p tcp -m tcp ! --tcp-flags FIN,SYN,RST,ACK SYN -j REJECT --reject-with tcp-reset",
            "-m mark ! --mark 0x80000000/0x80000000 -m mark --mark 0x5 -j MARK --set-xmark 0x1/0x0",
            "-m conntrack ! --ctstate RELATED,ESTABLISHED,DNAT -m nfacct --nfacct-name seen",
            f"-m conntrack --ctorigdst {host} -m conntrack ! --ctorigsrc {network} -g NEXT",
            "-m conntrack --ctorigdstport 80:90 -m addrtype ! --src-type LOCAL -j NEXT",
            "-m statistic --mode random --probability 0.3333333 -m recent --set --name a --rdest",
            "-m recent ! --update --seconds 9 --reap --name a -m set ! --match-set pairs dst,src",
            "",
        ),
        NAT: chain(
            "OURS",
            f"-p udp -j DNAT --to-destination {place}",
            f"-j DNAT --to-destination {host}",
            f"-j SNAT --to-source {host}",
            "-j MASQUERADE --random-fully",
        ),
    }
    for table, ours in tables.items():
        assert "Opaque" not in repr(ours)
        iptables.commit(family, table, [ours, SetChain("NEXT")])
        assert iptables.read(family, table).chains["OURS"] == ours.rules
        assert iptables.read_chain(family, table, "OURS") == ours.rules


def test_foreign_matches_and_targets_are_kept_whole(iptables):
    ours = chain("OURS", '-m limit --limit 5/min -j LOG --log-prefix "a -j b "')
    iptables.commit(V4, FILTER, [ours])
    expected = r.Rule(
        (r.OpaqueMatch(("-m", "limit", "--limit", "5/min")),),
        r.OpaqueTarget("LOG", ("--log-prefix", "a -j b ")),
    )
    assert iptables.read_chain(V4, FILTER, "OURS") == (expected,)


def test_a_comment_stays_text(iptables):
    texts = ['" -j DROP #', "back\\slash\\", "it's $(so) `x`", "é ☃", "-j", "a\tb", "x" * 255]
    rules = tuple(r.Rule((r.Comment(text),), r.Verdict.ACCEPT) for text in texts)
    iptables.commit(V4, FILTER, [SetChain("OURS", rules)])
    assert iptables.read(V4, FILTER).chains["OURS"] == rules


def test_header_matches_are_listed_first(iptables):
    iptables.commit(V4, FILTER, [chain("OURS", "-m mark --mark 1 -p tcp -s 10.0.0.1")])
    assert iptables.read_chain(V4, FILTER, "OURS") == (rule("-s 10.0.0.1 -p tcp -m mark --mark 1"),)


def test_rules_are_prepended_and_deleted_among_others(iptables):
    first, second = rule("-p tcp -j ACCEPT"), rule("-m comment --comment two -j OURS")
    iptables.commit(V4, FILTER, [PrependRule("INPUT", second), SetChain("OURS")])
    iptables.commit(V4, FILTER, [PrependRule("INPUT", first), SetPolicy("FORWARD", r.Verdict.DROP)])
    assert iptables.read_chain(V4, FILTER, "INPUT") == (first, second)
    iptables.commit(V4, FILTER, [DeleteChain("OURS"), DeleteRule("INPUT", second)])
    assert contents(iptables) == {(FILTER, "INPUT"): (first,)}
    assert iptables.read(V4, FILTER).policies["FORWARD"] is r.Verdict.DROP
    assert contents(iptables, V6) == {}


def test_chains_that_lead_to_each_other_go_together(iptables):
    iptables.commit(V4, NAT, [chain("A", "-j B"), chain("B", "-j RETURN")])
    iptables.commit(V4, NAT, [DeleteChain("B"), DeleteChain("A"), DeleteChain("NEVER-THERE")])
    assert contents(iptables) == {}


REFUSED = {
    "a missing chain": (FILTER, [chain("A", "-j MISSING")]),
    "a chain in use": (FILTER, [DeleteChain("KEPT")]),
    "a built-in chain's deletion": (FILTER, [DeleteChain("FORWARD")]),
    "a missing rule": (FILTER, [DeleteRule("OUTPUT", rule("-m comment --comment x -j KEPT"))]),
    "a loop": (FILTER, [chain("KEPT", "-j A"), chain("A", "-j KEPT")]),
    "a long name": (FILTER, [SetChain("A" * 29)]),
    "a line break": (FILTER, [SetChain("A", (r.Rule((r.Comment("a\n-F"),)),))]),
    "the other family": (FILTER, [chain("A", "-d fd00::1")]),
    "a port without its protocol": (FILTER, [chain("A", "-p udp -m tcp --dport 1")]),
    "a missing set": (FILTER, [chain("A", "-m set --match-set missing src")]),
    "a missing counter": (FILTER, [chain("A", "-m nfacct --nfacct-name missing")]),
    "DNAT in filter": (FILTER, [chain("KEPT", "-j DNAT --to-destination 10.0.0.1")]),
    "DROP in nat": (NAT, [chain("KEPT", "-j DROP")]),
    "REJECT in nat": (NAT, [chain("KEPT", "-j REJECT")]),
    "MASQUERADE on output": (NAT, [chain("KEPT", "-j MASQUERADE")]),
    "DNAT's port without a protocol": (NAT, [chain("A", "-j DNAT --to-destination 10.0.0.1:80")]),
}


@pytest.mark.parametrize(("table", "operations"), REFUSED.values(), ids=REFUSED)
def test_a_refused_transaction_changes_nothing(iptables, table, operations):
    iptables.commit(V4, table, [chain("OUTPUT", "-j KEPT"), chain("KEPT", "-j RETURN")])
    before = iptables.read(V4, table)
    with refused(errno.EINVAL):
        iptables.commit(V4, table, [chain("INNOCENT", "-j RETURN"), *operations])
    assert iptables.read(V4, table) == before


def test_a_set_in_a_rule_cant_be_destroyed(kernel):
    kernel.ipsets.create(SetSpec("hosts", SetType.IP, V4))
    kernel.iptables.commit(V4, FILTER, [chain("OURS", "-m set --match-set hosts src")])
    with refused(errno.EBUSY):
        kernel.ipsets.destroy("hosts")


def test_counters(iptables):
    with refused(errno.ENOENT):
        iptables.read_counter("used")
    for name in ("used", "used", "spare"):
        iptables.add_counter(name)
    iptables.commit(V4, FILTER, [chain("OURS", "-m nfacct --nfacct-name used")])
    assert iptables.read_counter("used") == 0
    with refused(errno.EBUSY):
        iptables.delete_counter("used")
    iptables.delete_counter("spare")
    with refused(errno.ENOENT):
        iptables.delete_counter("spare")


@pytest.mark.parametrize("family", Family)
def test_the_stamp_moves_when_a_built_in_chain_is_flushed(iptables, family):
    iptables.commit(family, NAT, [chain("OUTPUT", "-j RETURN")])
    stamp = iptables.stamp(family, NAT)
    assert iptables.stamp(family, NAT) == stamp
    iptables.commit(family, NAT, [SetChain("OUTPUT")])
    assert iptables.stamp(family, NAT) != stamp


@pytest.mark.root
def test_a_transaction_of_thousands_of_chains_leaves_the_built_in_ones_usable(linux):
    iptables = LinuxIptables(Variant.NFT)
    iptables.commit(V4, NAT, [chain(f"C{n}", "-j RETURN") for n in range(3500)])
    iptables.commit(V4, NAT, [PrependRule("OUTPUT", rule("-j C7"))])
    assert len(contents(iptables)) == 3501


@pytest.mark.root
@pytest.mark.parametrize("variant", Variant)
@pytest.mark.parametrize(
    ("table", "name", "reason"),
    [
        (MANGLE, "KUBE-IPTABLES-HINT", "kubelet"),
        (NAT, "KUBE-POSTROUTING", "earlier proxy"),
        (FILTER, "DOCKER", "most rules"),
    ],
)
def test_the_hosts_variant_is_found(linux, caplog, variant, table, name, reason):
    caplog.set_level("INFO")
    LinuxIptables(variant).commit(V4, table, [chain(name, "-j RETURN", "-j RETURN")])
    other = next(each for each in Variant if each is not variant)
    LinuxIptables(other).commit(V4, FILTER, [chain("STRAY", "-j RETURN")])
    assert linux.iptables.variant is variant
    assert reason in caplog.records[0].reason


@pytest.mark.root
@pytest.mark.parametrize("variant", Variant)
def test_another_threads_kernel_keeps_to_the_variant_that_was_found(linux, variant):
    LinuxIptables(variant).commit(V4, FILTER, [chain("DOCKER", "-j RETURN")])
    assert linux.iptables.variant is variant
    other = next(each for each in Variant if each is not variant)
    LinuxIptables(other).commit(V4, MANGLE, [chain("KUBE-IPTABLES-HINT")])
    assert LinuxKernel().iptables.variant is other
    assert LinuxKernel(beside=linux).iptables.variant is variant


@pytest.mark.root
def test_looking_creates_no_legacy_table(linux):
    assert [contents(each) for each in linux.iptables.variants()] == [{}, {}]
    linux.iptables.stamp(V4, NAT)
    assert subprocess.check_output(["iptables-legacy-save"]) == b""


@pytest.mark.root
def test_a_refusal_passes_on_the_programs_complaint(linux):
    with refused(errno.EINVAL, match="iptables.*MISSING"):
        linux.iptables.commit(V4, NAT, [chain("OURS", "-j RETURN", "-j MISSING")])
