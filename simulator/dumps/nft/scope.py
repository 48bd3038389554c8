"""What reading a rule needs of its table: the family, and the sets."""

from collections.abc import Sequence

from proxy.kernel.nftables.api import Elements, SetSpec, Span, Table
from proxy.kernel.nftables.rules import Concat, DataType, Field, Operand, Random, parts_of, type_of
from proxy.net import Family
from simulator.dumps.nft.values import Element, read_elements
from simulator.dumps.nft.words import NotModelled, Words

# An operand of each type, to stand in a SetSpec.
EXAMPLES: dict[DataType, Operand] = {
    DataType.INTEGER: Random(1),
    **{field.data_type: field for field in Field},
}


class MissingError(LookupError):
    """A rule names a set or a chain that its table lacks."""


class Scope:
    def __init__(self, family: Family, table: Table) -> None:
        self.family = family
        self.table = table
        # The sets that some rule adds to or deletes from.
        self.changed_sets: set[str] = set()
        # How long an element stays in each set, unless the rule that adds it says.
        self.timeouts_ms: dict[str, int] = {}
        # Where the rule that is being read stands, and where each set in braces did.
        self.origin = ""
        self.origins: dict[str, str] = {}

    def named_set(self, word: str, key: Operand) -> tuple[str, SetSpec]:
        """The set that `@name` refers to, if it can be searched for this key."""
        name = word[1:]
        if name not in self.table.sets:
            raise MissingError(f"set {name[:80]}")
        spec = self.table.sets[name]
        if spec.key is None or sizes_of(spec.key) != sizes_of(key):
            raise NotModelled(name)
        return name, spec

    def read_set(self, words: Words, key: Operand, data_types: Sequence[DataType] | None) -> str:
        """The name of the set or map that comes next, be it `@name` or written out in braces."""
        if words.accept("{"):
            elements = read_elements(words, types_of(key), data_types)
            words.expect("}")
            return self.add_anonymous(key, elements, data_types)
        if not words.peek().startswith("@"):
            raise NotModelled("no set")
        name, spec = self.named_set(words.take(), key)
        if data_types is not None and not (spec.is_map and spec.holds_verdicts != bool(data_types)):
            raise NotModelled("another kind of set")
        return name

    def add_anonymous(
        self,
        key: Operand,
        elements: Sequence[Element],
        data_types: Sequence[DataType] | None = None,
    ) -> str:
        # No name that nft prints has a space.
        name = f"anonymous {len(self.table.sets)}"
        self.origins[name] = self.origin
        has_intervals = any(isinstance(element.key, Span) for element in elements)
        data = example_of(data_types) if data_types else None
        self.table.sets[name] = SetSpec(key, data, data_types == (), has_intervals)
        self.table.elements[name] = held(elements, has_intervals)
        return name


def held(elements: Sequence[Element], has_intervals: bool) -> Elements:
    """Elements as a table holds them."""
    return {
        Span(key, key) if has_intervals and isinstance(key, bytes) else key: data
        for key, data, _ in elements
    }


def example_of(types: Sequence[DataType]) -> Operand:
    parts = tuple(EXAMPLES[data_type] for data_type in types)
    return Concat(parts) if len(parts) > 1 else parts[0]


def types_of(operand: Operand) -> list[DataType]:
    try:
        return [type_of(part) for part in parts_of(operand)]
    except TypeError:
        raise NotModelled("a key that is itself looked up") from None


def sizes_of(operand: Operand) -> list[int]:
    return [data_type.size for data_type in types_of(operand)]
