"""The nftables backend on the fake and the real kernel, and the host's `nft` on its table."""

import errno
import shutil
import subprocess
from pathlib import Path

import pytest

from e2e.newer_nft import newer_nft
from proxy.backends.nftables import MODE
from proxy.backends.nftables.affinity import endpoint_tag
from proxy.backends.nftables.sets import TABLE_NAME
from proxy.kernel.nftables.api import TableId
from proxy.kernel.nftables.rules import DataType, jump
from proxy.kernel.nftables.text import format_table
from proxy.net import Family, parse_address
from proxy.settings import DetectLocal, Settings
from tests.support.planning import changes, endpoints, every_extra, every_feature, planner, service


def reconcile(kernel, plans):
    return [MODE.create(kernel, f, Settings()).reconcile(plan) for f, plan in plans.items()]


def tables(kernel):
    ids = [TableId(family, TABLE_NAME) for family in Family]
    return {each: kernel.nftables.read(each) for each in ids}


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"service_metrics": True},
        {"masquerade_all": True, "masquerade_bit": 31, "node_ports_on_primary": True},
        {"detect_local": DetectLocal.BRIDGE_INTERFACE, "pod_interface": "cni0"},
        {"detect_local": DetectLocal.INTERFACE_NAME_PREFIX, "pod_interface": "veth"},
    ],
)
def test_a_restart_finds_nothing_to_change(kernel, settings):
    plans = planner(*every_feature(), *every_extra(), **settings).plans
    assert reconcile(kernel, plans) == [True, True]
    assert reconcile(kernel, plans) == [False, False]


@pytest.mark.parametrize("objects", [every_feature, every_extra])
def test_objects_coming_and_going_one_by_one_leave_nothing_behind(kernel, objects):
    plan = planner(service_metrics=objects is every_extra)
    backends = {family: MODE.create(kernel, family, Settings()) for family in Family}
    for family, backend in backends.items():
        backend.reconcile(plan.plans[family])
    empty = tables(kernel)
    arrivals = [changes(each) for each in objects()]
    for change in arrivals + [changes(deleted=[each]) for each in reversed(objects())]:
        for family, changed in plan.update(change).changed.items():
            backends[family].apply(plan.plans[family], changed)
            assert not backends[family].survey(plan.plans[family])(kernel)
            assert not backends[family].reconcile(plan.plans[family])
    assert tables(kernel) == empty


def test_clean_up_removes_the_table_and_is_quiet_without_one(kernel):
    reconcile(kernel, planner().plans)
    for family in [*Family, *Family]:
        assert MODE.clean_up(kernel, family, Settings(), None) == []
    assert set(tables(kernel).values()) == {None}


@pytest.fixture(params=["the host's", "newer"])
def nft(request):
    program = shutil.which("nft") if request.param == "the host's" else newer_nft()
    if program is None:
        pytest.skip("needs nft, and `python -m e2e.newer_nft` to have fetched a newer one")

    def run(*arguments, text=None):
        done = subprocess.run([program, *arguments], input=text, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run


def words(listing):
    """Elements are listed in no fixed order."""
    return sorted(listing.replace(",", " ").split())


@pytest.mark.root
def test_nft_lists_and_reloads_the_table_and_reads_our_text_the_same(linux, nft):
    reconcile(linux, planner(*every_feature(), *every_extra(), service_metrics=True).plans)
    written = tables(linux)
    listing = nft("list", "ruleset")
    assert "10.96.0.1 . tcp . 80 . 1 : 10.244.1.12 . 8080" in listing
    assert nft("--json", "list", "ruleset")
    for text in (listing, "".join(format_table(*each) for each in written.items())):
        nft("-f", "-", text="flush ruleset\n" + text)
        assert words(nft("list", "ruleset")) == words(listing)
        for table_id, table in tables(linux).items():
            assert table.elements == written[table_id].elements


@pytest.mark.root
@pytest.mark.parametrize(
    "edit",
    [
        "flush ruleset",
        "flush table ip kube-proxy",
        "flush map ip kube-proxy frontends",
        "flush chain ip kube-proxy rosters",
        "flush set ip kube-proxy roster-frontend-pod-cluster2-else-cluster2-snat",
        "add table ip kube-proxy { flags dormant; }",
        "add chain ip kube-proxy filter-forward { policy drop; }",
        "insert rule ip kube-proxy dispatch tcp dport { 80, 443 } counter drop",
        "add rule ip kube-proxy dispatch jump { counter; }",
        "add element ip kube-proxy frontends { * : drop }",
        "add element ip kube-proxy frontends { 10.9.9.9 . tcp . 1 : goto refuse }",
        "add set ip kube-proxy foreign { type ether_addr; }",
        "add chain ip kube-proxy foreign { type filter hook input priority 7; policy drop; }",
        "delete chain ip kube-proxy nat-output; add chain ip kube-proxy nat-output",
        "flush chain ip kube-proxy nat-postrouting; delete set ip kube-proxy hairpins;"
        " add set ip kube-proxy hairpins { type mark; }",
    ],
)
def test_a_foreign_edit_is_noticed_and_undone(linux, edit):
    plan = planner(*every_feature()).plans[Family.IPV4]
    backend = MODE.create(linux, Family.IPV4, Settings())
    backend.reconcile(plan)
    before = tables(linux)
    assert not backend.has_drifted()
    assert not backend.survey(plan)(linux)
    subprocess.run(["nft", edit], check=True)
    assert backend.has_drifted()
    assert backend.survey(plan)(linux)
    assert backend.reconcile(plan)
    assert tables(linux) == before
    assert not backend.has_drifted()


def take_over_an_old_table(linux, *edits):
    subprocess.run(["nft", "-f", Path(__file__).with_name("fixtures") / "one-map-of-pools.nft"])
    for edit in edits:
        subprocess.run(["nft", edit], check=True)
    start_on_the_old_tables_services(linux)


def start_on_the_old_tables_services(linux):
    plan = planner(
        service("web", "10.96.0.1"),
        endpoints("web", "10.244.1.1", "10.244.1.2"),
        service("cart", "10.96.0.2", sessionAffinity="ClientIP"),
        endpoints("cart", "10.244.1.3", "10.244.1.4"),
    ).plans[Family.IPV4]
    backend = MODE.create(linux, Family.IPV4, Settings())
    assert backend.reconcile(plan)
    assert not backend.survey(plan)(linux)


@pytest.mark.root
def test_a_table_with_one_map_for_all_pools_is_converted_and_keeps_its_pins(linux):
    pin = "192.0.2.7 . a226:78d7 timeout 1h : 10.244.1.3"
    take_over_an_old_table(linux, f"add element ip kube-proxy sticky-pins {{ {pin} }}")
    pins = linux.nftables.read_expiring(TableId(Family.IPV4, TABLE_NAME), "pins.ns.cart")
    tag = endpoint_tag(parse_address("10.244.1.3"), 8080)
    assert list(pins) == [parse_address("192.0.2.7") + DataType.INTEGER.pack(tag)]
    assert all(3_500_000 < each.ms_left <= 3_600_000 for each in pins.values())


@pytest.mark.root
def test_an_old_table_leads_to_the_rosters_a_commit_before_its_frontends_move(linux, monkeypatch):
    seen, commit = [], linux.nftables.commit

    def look_first(table, operations):
        seen.append(linux.nftables.read(table))
        commit(table, operations)

    monkeypatch.setattr(linux.nftables, "commit", look_first)
    take_over_an_old_table(linux)
    *_, last_old = (each for each in seen if each.elements["frontends"])
    assert last_old.chains["dispatch"].rules[-1].statements[-1] == jump("rosters")
    assert len(last_old.chains["rosters"].rules) == 1


@pytest.mark.root
def test_an_upgrade_that_was_cut_short_keeps_serving_as_it_is_finished(linux, monkeypatch):
    seen, commit = [], linux.nftables.commit

    def fail_once_the_frontends_have_moved(table, operations):
        if not linux.nftables.read(table).elements["frontends"]:
            raise OSError(errno.ENOMEM, "no memory")
        commit(table, operations)

    def look_afterwards(table, operations):
        commit(table, operations)
        seen.append(linux.nftables.read(table))

    monkeypatch.setattr(linux.nftables, "commit", fail_once_the_frontends_have_moved)
    with pytest.raises(OSError, match="no memory"):
        take_over_an_old_table(linux)
    monkeypatch.setattr(linux.nftables, "commit", look_afterwards)
    start_on_the_old_tables_services(linux)
    assert {len(each.chains["rosters"].rules) for each in seen} == {1}
