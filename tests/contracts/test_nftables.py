import errno
import struct

import pytest

from proxy.kernel.nftables.api import (
    AddChain,
    AddElements,
    AddSet,
    AddTable,
    AppendRule,
    Attachment,
    Chain,
    DeleteChain,
    DeleteElements,
    DeleteSet,
    DeleteTable,
    FlushChain,
    Hook,
    SetSpec,
    Span,
    Table,
    TableId,
)
from proxy.kernel.nftables.rules import (
    ACCEPT,
    DROP,
    Dnat,
    Field,
    InSet,
    Mapped,
    Masquerade,
    Random,
    Reject,
    VerdictKind,
    VerdictMap,
    concat,
    goto,
    jump,
    rule,
)
from proxy.kernel.nftables.wire.listing import Listing
from proxy.net import Family, parse_address
from tests.support.errors import refused

TABLE = TableId(Family.IPV4, "contract")
A, B, C = map(parse_address, ("10.0.0.1", "10.0.0.2", "10.0.0.3"))
PORT = struct.pack("!H2x", 80)
ADDRESSES = SetSpec(Field.IP_DADDR)
VERDICTS = SetSpec(Field.IP_DADDR, holds_verdicts=True)
TARGETS = SetSpec(concat(Field.IP_DADDR, Random(1)), concat(Field.IP_DADDR, Field.DPORT))
RANGES = SetSpec(concat(Field.DPORT, Field.IP_SADDR), has_intervals=True)
FILTER = Attachment("filter", Hook.INPUT, 0)
DNAT = Dnat(concat(A, PORT[:2]))


@pytest.fixture
def commit(kernel):
    kernel.nftables.commit(TABLE, [AddTable()])
    return lambda *operations: kernel.nftables.commit(TABLE, operations)


@pytest.fixture
def read(kernel):
    return lambda **options: kernel.nftables.read(TABLE, **options)


def test_a_missing_table_reads_as_none_and_takes_no_changes(kernel):
    assert kernel.nftables.read(TABLE) is None
    for operation in (DeleteTable(), AddChain("c"), AddSet("s", ADDRESSES)):
        with refused(errno.ENOENT):
            kernel.nftables.commit(TABLE, [operation])


def test_tables_of_other_names_and_families_are_apart(kernel, commit, read):
    for other in (TableId(Family.IPV6, TABLE.name), TableId(Family.IPV4, "other")):
        operations = [
            AddTable(),
            AddChain("c"),
            AppendRule("c", rule(DROP)),
            AddSet("s", ADDRESSES),
        ]
        kernel.nftables.commit(other, operations)
    assert read() == Table()


def test_what_is_written_is_read_back(commit, read):
    lookup = rule(VerdictMap(Field.IP_DADDR, "v"), comment="look it up")
    commit(
        AddChain("base", FILTER),
        AddChain("next"),
        AddSet("v", VERDICTS),
        AddSet("r", RANGES),
        AppendRule("base", lookup),
        AppendRule("base", rule(Reject())),
        AddElements("v", {A: goto("next", "ns/web"), B: DROP}),
        AddElements("r", {Span(PORT + A, PORT + C): None}),
    )
    assert read() == Table(
        {"base": Chain((lookup, rule(Reject())), FILTER), "next": Chain()},
        {"v": VERDICTS, "r": RANGES},
        {"v": {A: goto("next", "ns/web"), B: DROP}, "r": {Span(PORT + A, PORT + C): None}},
    )
    assert read(elements_of=["r"]).elements["v"] == {}


@pytest.mark.root
def test_a_rough_reading_outlasts_a_set_that_goes_meanwhile(linux, monkeypatch):
    linux.nftables.commit(TABLE, [AddTable(), AddSet("s", ADDRESSES), AddElements("s", {A: None})])
    assert linux.nftables.read(TABLE, roughly=True).elements == {"s": {A: None}}
    list_sets = Listing._sets

    def list_and_delete(listing):
        found = list_sets(listing)
        linux.nftables.commit(TABLE, [DeleteSet("s")])
        return found

    monkeypatch.setattr(Listing, "_sets", list_and_delete)
    assert linux.nftables.read(TABLE, roughly=True).elements == {"s": {}}


def test_a_refused_transaction_changes_nothing(commit, read):
    commit(AddSet("s", ADDRESSES), AddElements("s", {A: None}))
    before = read()
    with refused(errno.ENOENT):
        commit(
            AddChain("c"), DeleteElements("s", [A]), AddElements("s", {B: None}), FlushChain("x")
        )
    assert read() == before


def test_a_table_can_be_replaced_in_one_transaction(commit, read):
    commit(AddChain("old"), AddSet("s", ADDRESSES), AddElements("s", {A: None}))
    commit(AddTable(), DeleteTable(), AddTable(), AddChain("new"), AddSet("s", VERDICTS))
    assert read() == Table({"new": Chain()}, {"s": VERDICTS}, {"s": {}})


def test_adding_again_is_allowed_and_keeps_the_contents(commit, read):
    setup = [AddChain("c", FILTER), AddSet("s", ADDRESSES), AddElements("s", {A: None})]
    commit(*setup, AppendRule("c", rule(ACCEPT)))
    before = read()
    commit(AddTable(), *setup)
    assert read() == before


def test_a_base_chain_can_change_its_policy_but_not_its_hook(commit, read):
    strict = Attachment("filter", Hook.INPUT, 0, VerdictKind.DROP)
    commit(AddChain("c", FILTER))
    commit(AddChain("c", strict))
    assert read().chains["c"].attachment == strict
    with refused(errno.EOPNOTSUPP):
        commit(AddChain("c", Attachment("filter", Hook.INPUT, 5)))


def test_a_set_cannot_be_redefined(commit):
    commit(AddSet("s", ADDRESSES))
    with refused(errno.EEXIST):
        commit(AddSet("s", VERDICTS))


def test_an_element_changes_only_by_deletion_first(commit, read):
    commit(AddSet("v", VERDICTS), AddElements("v", {A: DROP}))
    with refused(errno.EEXIST):
        commit(AddElements("v", {A: ACCEPT}))
    commit(DeleteElements("v", [A]), AddElements("v", {A: ACCEPT}))
    assert read().elements["v"] == {A: ACCEPT}


@pytest.mark.parametrize(
    ("operation", "code"),
    [
        (DeleteElements("s", [B]), errno.ENOENT),
        (AddElements("missing", {A: None}), errno.ENOENT),
        (AddElements("s", {A + A: None}), errno.EINVAL),
        (AddElements("s", {B: DROP}), errno.EINVAL),
        (AddElements("v", {B: None}), errno.EINVAL),
        (AddElements("v", {B: goto("missing")}), errno.ENOENT),
        (AddElements("v", {B: goto("base")}), errno.EOPNOTSUPP),
        (AddElements("small", {A: None, B: None}), errno.ENFILE),
        (AppendRule("missing", rule(DROP)), errno.ENOENT),
        (AppendRule("base", rule(jump("missing"))), errno.ENOENT),
        (AppendRule("used", rule(jump("base"))), errno.EOPNOTSUPP),
        (AppendRule("base", rule(InSet(Field.IP_DADDR, "missing"))), errno.ENOENT),
        (AppendRule("base", rule(VerdictMap(Field.IP_DADDR, "s"))), errno.EINVAL),
        (AppendRule("base", rule(DNAT)), errno.EOPNOTSUPP),
        (AppendRule("used", rule(Masquerade())), errno.EOPNOTSUPP),
        (AppendRule("used", rule(jump("used"))), errno.EMLINK),
        (AddChain("nat", Attachment("nat", Hook.FORWARD, 0)), errno.EOPNOTSUPP),
        (AddChain("nat", Attachment("nat", Hook.OUTPUT, -200)), errno.EOPNOTSUPP),
        (DeleteChain("used"), errno.EBUSY),
        (DeleteChain("missing"), errno.ENOENT),
        (DeleteSet("v"), errno.EBUSY),
        (DeleteSet("missing"), errno.ENOENT),
    ],
    ids=lambda value: errno.errorcode[value] if isinstance(value, int) else type(value).__name__,
)
def test_refusals(commit, operation, code):
    commit(
        AddChain("base", FILTER),
        AddChain("used"),
        AddSet("s", ADDRESSES),
        AddSet("v", VERDICTS),
        AddSet("small", SetSpec(Field.IP_DADDR, size=1)),
        AppendRule("base", rule(VerdictMap(Field.IP_DADDR, "v"))),
        AddElements("v", {A: goto("used")}),
    )
    with refused(code):
        commit(operation)


def test_a_chain_or_set_goes_once_nothing_uses_it(commit, read):
    pick = rule(Dnat(Mapped(concat(Field.IP_DADDR, Random(2)), "t")))
    commit(AddChain("a"), AddChain("b"), AddSet("t", TARGETS))
    commit(AppendRule("a", rule(goto("b"))), AppendRule("b", pick))
    commit(FlushChain("a"), DeleteChain("b"), DeleteSet("t"))
    assert read() == Table({"a": Chain()})


def test_ranges_may_touch_but_not_nest(commit, read):
    wide, inner = Span(PORT + A, PORT + B), Span(PORT + B, PORT + B)
    beside = Span(PORT + C, PORT + C)
    commit(AddSet("r", RANGES), AddElements("r", {wide: None, beside: None}))
    with refused(errno.EEXIST):
        commit(AddElements("r", {inner: None}))
    commit(DeleteElements("r", [wide]), AddElements("r", {inner: None}))
    assert read().elements["r"] == {inner: None, beside: None}


def test_a_list_too_long_for_one_attribute_is_still_one_transaction(commit, read):
    many = {struct.pack("!II", n, 0): A + PORT for n in range(20_000)}
    # A size makes the kernel allocate the table at once; one that is growing may be misread.
    commit(AddSet("t", SetSpec(TARGETS.key, TARGETS.data, size=30_000)))
    with refused(errno.ENOENT):
        commit(AddElements("t", many), FlushChain("missing"))
    assert read().elements["t"] == {}
    commit(AddElements("t", many))
    assert read().elements["t"] == many
    commit(DeleteElements("t", many))
    assert read().elements["t"] == {}


def test_the_first_of_very_many_errors_is_reported(commit):
    with refused(errno.ENOENT):
        commit(*[FlushChain(f"missing-{n}") for n in range(5000)])
    commit(AddChain("fine"))


@pytest.mark.parametrize("elements", [1, 5000])
def test_a_watch_reports_only_others_changes_to_its_table(kernel, commit, elements):
    nftables = kernel.nftables
    foreign = getattr(nftables, "commit_as_another_program", None) or type(nftables)().commit
    watch = nftables.watch(TABLE)
    keys = dict.fromkeys(n.to_bytes(4) for n in range(elements))
    commit(AddSet("s", ADDRESSES), AddElements("s", keys))
    foreign(TableId(Family.IPV6, TABLE.name), [AddTable()])
    foreign(TableId(Family.IPV4, "other"), [AddTable()])
    assert not watch.was_touched()
    foreign(TABLE, [DeleteElements("s", keys)])
    commit(AddElements("s", keys))
    assert watch.was_touched()
    assert not watch.was_touched()
