"""The transaction that turns one table, or one part of a table, into another."""

from collections.abc import Hashable, Iterator

from msgspec.structs import replace

from proxy.kernel.nftables.api import (
    AddChain,
    AddElements,
    AddSet,
    AppendRule,
    Attachment,
    DeleteChain,
    DeleteElements,
    DeleteSet,
    Elements,
    FlushChain,
    Operation,
    Table,
)

_ABSENT = object()


def difference(old: Table, new: Table) -> list[Operation]:
    """Removals come first, as the kernel refuses a key that is taken or a range that overlaps."""
    gone_sets = [name for name, spec in old.sets.items() if new.sets.get(name) != spec]
    gone_chains = [
        name
        for name, chain in old.chains.items()
        if name not in new.chains or _moved(chain.attachment, new.chains[name].attachment)
    ]
    # A set can't be redefined while any rule uses it, even a rule that will be written again.
    redefines_a_set = any(name in new.sets for name in gone_sets)
    intact = {
        name
        for name, chain in new.chains.items()
        if old.chains.get(name) == chain and not redefines_a_set
    }
    kept = {name: held for name, held in old.elements.items() if name not in gone_sets}
    written = {name: chain for name, chain in new.chains.items() if name not in intact}
    return [
        *[FlushChain(name) for name in old.chains if name not in intact],
        *[DeleteElements(name, list(gone)) for name, gone in _only_in(kept, new.elements)],
        *[DeleteSet(name) for name in gone_sets],
        *[DeleteChain(name) for name in gone_chains],
        *[AddChain(name, chain.attachment) for name, chain in written.items()],
        *[AddSet(name, spec) for name, spec in new.sets.items() if old.sets.get(name) != spec],
        *[AppendRule(name, rule) for name, chain in written.items() for rule in chain.rules],
        *[AddElements(name, added) for name, added in _only_in(new.elements, kept)],
    ]


def unmatched(these: Table, those: Table) -> Iterator[Hashable]:
    """Each chain, set and element that `those` lacks or has otherwise."""
    yield from these.chains.items() - those.chains.items()
    yield from these.sets.items() - those.sets.items()
    for name, elements in _only_in(these.elements, those.elements):
        yield from ((name, *element) for element in elements.items())


def _moved(old: Attachment | None, new: Attachment | None) -> bool:
    """Only a chain's policy can be changed in place."""
    if old is None or new is None:
        return old is not new
    return replace(old, policy=new.policy) != new


def _only_in(
    these: dict[str, Elements], those: dict[str, Elements]
) -> Iterator[tuple[str, Elements]]:
    for name, elements in these.items():
        if others := those.get(name):
            elements = {
                key: data for key, data in elements.items() if others.get(key, _ABSENT) != data
            }
        if elements:
            yield name, elements
