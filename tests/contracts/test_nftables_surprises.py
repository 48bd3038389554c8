"""What the real kernel does to a reader and a listener at awkward moments."""

import subprocess

import pytest

from proxy.backends.nftables import MODE
from proxy.backends.nftables.sets import TABLE_NAME
from proxy.kernel.netlink import DumpInterruptedError, NetlinkSocket
from proxy.kernel.nftables import monitor
from proxy.kernel.nftables.api import AddElements, AddSet, AddTable, SetSpec, TableId
from proxy.kernel.nftables.linux import LinuxNftables
from proxy.kernel.nftables.rules import Field
from proxy.kernel.nftables.wire.codes import Msg
from proxy.net import Family
from proxy.settings import Settings
from tests.support.planning import every_feature, planner

pytestmark = pytest.mark.root

TABLE = TableId(Family.IPV4, TABLE_NAME)
OTHER = TableId(Family.IPV4, "other")


def addresses(count):
    return dict.fromkeys(n.to_bytes(4) for n in range(count))


def fill(nftables, table, count):
    operations = AddTable(), AddSet("s", SetSpec(Field.IP_DADDR))
    nftables.commit(table, [*operations, AddElements("s", addresses(count))])


def test_a_set_reads_whole_while_the_kernel_is_still_resizing_it(linux):
    for count in (3_100, 12_400, 49_300):  # each just past a doubling
        table = TableId(Family.IPV4, f"t{count}")
        fill(linux.nftables, table, count)
        assert linux.nftables.read(table).elements["s"].keys() == addresses(count).keys()


def test_a_dump_that_repeats_some_elements_for_others_is_never_believed(linux, monkeypatch):
    fill(linux.nftables, TABLE, 5000)
    dump, bad_dumps = NetlinkSocket.dump, []

    def as_if_resizing(self, kind, payload):
        replies = list(dump(self, kind, payload))
        if kind == Msg.GET_ELEMENTS and bad_dumps and bad_dumps.pop():
            replies[1] = replies[0]
        return iter(replies)

    monkeypatch.setattr(NetlinkSocket, "dump", as_if_resizing)
    bad_dumps += [True] * 2
    assert len(linux.nftables.read(TABLE).elements["s"]) == 5000
    bad_dumps += [True] * 100
    with pytest.raises(DumpInterruptedError):
        linux.nftables.read(TABLE)


def test_a_commit_not_yet_heard_of_is_suspected_after_a_large_one_of_ours(linux):
    nftables, foreign = linux.nftables, LinuxNftables()
    watch = nftables.watch(TABLE)
    fill(nftables, TABLE, 1)
    # As when the other's notifications are sent only after we have stopped listening.
    nftables._monitor._listener.set_membership(monitor._NFTABLES_GROUP, False)
    fill(foreign, TABLE, 2)
    fill(nftables, OTHER, 5000)
    assert watch.was_touched()
    fill(nftables, OTHER, 10_000)
    assert not watch.was_touched()


def test_names_that_are_not_utf_8_in_any_table_stop_nothing(linux):
    plan = planner(*every_feature()).plans[Family.IPV4]
    backend = MODE.create(linux, Family.IPV4, Settings())
    backend.reconcile(plan)
    script = b'add table ip other { comment "\xff"; }\n'
    script += b'insert rule ip kube-proxy dispatch iifname "\xff" drop comment "\xff"\n'
    subprocess.run(["nft", "-f", "-"], input=script, check=True)
    assert backend.has_drifted()
    assert [backend.reconcile(plan), backend.reconcile(plan)] == [True, False]
