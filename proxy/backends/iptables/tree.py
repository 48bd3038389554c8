"""A tree of chains that leads a packet to its destination's rules in logarithmic time.

It is a compressed trie, whose shape depends only on its keys. So a restart finds nothing to
rewrite, and a change rewrites only chains on the way to its own key.
"""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterator, Mapping

from msgspec import Struct

from proxy.backends.iptables.keys import prefix_matches
from proxy.backends.iptables.names import digest
from proxy.kernel.iptables.api import MAX_CHAIN_NAME, Rules
from proxy.kernel.iptables.rules import Jump, Match, Rule

# A chain is split when it has more keys than this.
_MOST_IN_CHAIN = 32
# So few keys stay in the chain above, since chains cost iptables-restore more than rules do.
_MOST_INLINE = 4
# nf_tables allows 15 nested jumps, and the chains above and below a tree need six.
_MAX_DEPTH = 8
_ROOT = ""
_AFTER_EVERY_DIGIT = "~"


class TreeSpec(Struct, frozen=True, kw_only=True):
    table: str
    root: str
    # What the names of the other chains start with.
    stem: str
    # The bytes of address that a key starts with.
    address_size: int = 0
    # What leads into a branch, from its keys' prefix and `address_size`.
    branch_matches: Callable[[str, int], tuple[Match, ...]] = prefix_matches
    # The root chain's own rules.
    before: Rules = ()
    after: Rules = ()


class _Node(Struct, frozen=True):
    rules: Rules
    children: list[str]
    # Wherever among these it hangs, the limit on depth gives it and its children this shape.
    depths: range


class Tree:
    def __init__(self, spec: TreeSpec) -> None:
        self.spec = spec
        self._entries: dict[str, Rules] = {}
        self._keys: list[str] = []
        # By the prefix that a node's keys share.
        self._nodes: dict[str, _Node] = {}

    def change(self, entries: Mapping[str, Rules | None]) -> dict[str, Rules | None]:
        """Set or, with None, remove entries. Returns the chains to set or, with None, delete."""
        is_first = not self._nodes
        if not entries and not is_first:
            return {}
        self._store(entries)
        stale = set() if is_first else {key[:end] for key in entries for end in range(len(key))}
        fresh: dict[str, _Node] = {}
        kept: set[str] = set()
        self._build(_ROOT, range(len(self._keys)), 0, stale, fresh, kept)
        replaced = {} if is_first else dict(self._take_nodes(_ROOT, kept))
        self._nodes |= fresh
        chains: dict[str, Rules | None] = {
            self._name(prefix): node.rules
            for prefix, node in fresh.items()
            if prefix not in replaced or replaced[prefix].rules != node.rules
        }
        return chains | {self._name(prefix): None for prefix in replaced if prefix not in fresh}

    def _store(self, entries: Mapping[str, Rules | None]) -> None:
        add_key = insort if self._keys else list.append
        for key in sorted(entries):
            if (rules := entries[key]) is None:
                del self._entries[key], self._keys[bisect_left(self._keys, key)]
                continue
            if key not in self._entries:
                add_key(self._keys, key)
            self._entries[key] = rules

    def _build(
        self,
        prefix: str,
        span: range,
        depth: int,
        stale: set[str],
        fresh: dict[str, _Node],
        kept: set[str],
    ) -> None:
        rules = list(self.spec.before if prefix == _ROOT else ())
        children = []
        is_leaf = len(span) <= _MOST_IN_CHAIN or depth == _MAX_DEPTH
        for group in [span] if is_leaf else self._groups(span):
            if is_leaf or len(group) <= _MOST_INLINE:
                rules += [rule for index in group for rule in self._entries[self._keys[index]]]
                continue
            child = self._shared_prefix(group)
            children.append(child)
            matches = self.spec.branch_matches(child, self.spec.address_size)
            rules.append(Rule(matches, Jump(self._name(child))))
            if child not in stale and (old := self._nodes.get(child)) and depth + 1 in old.depths:
                kept.add(child)
            else:
                self._build(child, group, depth + 1, stale, fresh, kept)
        rules += self.spec.after if prefix == _ROOT else ()
        below = [self._nodes[each] if each in kept else fresh[each] for each in children]
        fresh[prefix] = _Node(tuple(rules), children, _depths(len(span), depth, below))

    def _groups(self, span: range) -> Iterator[range]:
        """Split a run of keys at the first digit in which they differ."""
        length = len(self._shared_prefix(span)) + 1
        start = span.start
        while start < span.stop:
            bound = self._keys[start][:length] + _AFTER_EVERY_DIGIT
            stop = bisect_left(self._keys, bound, start, span.stop)
            yield range(start, stop)
            start = stop

    def _shared_prefix(self, span: range) -> str:
        first, last = self._keys[span[0]], self._keys[span[-1]]
        return first[: next(index for index, digit in enumerate(first) if digit != last[index])]

    def _take_nodes(self, prefix: str, kept: set[str]) -> Iterator[tuple[str, _Node]]:
        node = self._nodes.pop(prefix)
        yield prefix, node
        for child in node.children:
            if child not in kept:
                yield from self._take_nodes(child, kept)

    def _name(self, prefix: str) -> str:
        if prefix == _ROOT:
            return self.spec.root
        name = self.spec.stem + prefix
        return name if len(name) <= MAX_CHAIN_NAME else self.spec.stem + digest(prefix)


def _depths(keys: int, depth: int, children: list[_Node]) -> range:
    if keys <= _MOST_IN_CHAIN:
        return range(_MAX_DEPTH + 1)
    if depth == _MAX_DEPTH:
        return range(depth, depth + 1)
    least = max((child.depths.start - 1 for child in children), default=0)
    return range(least, min((child.depths.stop - 1 for child in children), default=_MAX_DEPTH))
