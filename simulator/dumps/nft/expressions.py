"""Reads the operands of a statement."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

from proxy.kernel.nftables.rules import (
    Concat,
    DataType,
    Field,
    Hash,
    Mapped,
    Masked,
    Operand,
    Random,
    Statement,
    is_protocol,
    type_of,
)
from proxy.net import Family, Transport
from simulator.dumps.nft.scope import Scope, sizes_of
from simulator.dumps.nft.values import FLAGS, constant
from simulator.dumps.nft.words import NotModelled, Words

_PORTS = {"sport": Field.SPORT, "dport": Field.DPORT}
# Beside these names, rules give the family or the protocol that the packet must have.
FIELDS: dict[str, tuple[Field, Family | Transport | None]] = {
    **{field.text: (field, None) for field in Field if field is not Field.TCP_FLAGS},
    **{f"ip {side}": (Field[f"IP_{side.upper()}"], Family.IPV4) for side in ("saddr", "daddr")},
    **{f"ip6 {side}": (Field[f"IP6_{side.upper()}"], Family.IPV6) for side in ("saddr", "daddr")},
    **{f"{each.label} {name}": (_PORTS[name], each) for each in Transport for name in _PORTS},
    "ip protocol": (Field.L4PROTO, Family.IPV4),
    "ip6 nexthdr": (Field.L4PROTO, Family.IPV6),
    "mark": (Field.MARK, None),
    # A listing names the interface that has the index.
    **dict.fromkeys(("iif", "meta iif", "meta iifname"), (Field.IIFNAME, None)),
    **dict.fromkeys(("oif", "meta oif", "meta oifname"), (Field.OIFNAME, None)),
}
_ORIGINAL_PORTS = {"proto-src": Field.SPORT, "proto-dst": Field.DPORT, "protocol": Field.L4PROTO}
_BITWISE = {"&": "&", "and": "&", "|": "|", "or": "|", "^": "^", "xor": "^"}
_MAX_OPERATIONS = 16


class OtherFamily(Exception):  # noqa: N818
    """The rule ends here for every packet of the family that it is being read for."""


class Expressions:
    """For one statement. Without a scope, it reads the examples in a set's `typeof`."""

    def __init__(self, words: Words, scope: Scope | None = None) -> None:
        self._words = words
        self._scope = scope
        # The matches that the fields imply, as `tcp dport` does the protocol.
        self.implied: list[Statement] = []
        # For each field, whether it is one of the connection's first packet.
        self.originals: list[bool] = []

    def key(self) -> Operand:
        parts = [self._term()]
        while self._words.accept("."):
            parts.append(self._term())
        return Concat(tuple(parts)) if len(parts) > 1 else parts[0]

    def value(self, *shapes: Sequence[DataType]) -> Operand:
        """An operand whose parts have the types of one of the shapes."""
        operand = example = self.key()
        if self._words.accept("map"):
            assert self._scope is not None
            name = self._scope.read_set(self._words, operand, self._shape_ahead(shapes))
            operand, example = Mapped(operand, name), self._scope.table.sets[name].data or b""
        if any(self.originals) or sizes_of(example) not in [[t.size for t in s] for s in shapes]:
            raise NotModelled("a value of another type")
        return operand

    def is_next(self) -> bool:
        """Whether an operand comes next, rather than a constant."""
        words = self._words
        is_word = words.peek() in ("numgen", "jhash", "fib", "(") or words.peek() in FIELDS
        return is_word or f"{words.peek()} {words.peek(1)}" in FIELDS

    def _shape_ahead(self, shapes: Sequence[Sequence[DataType]]) -> Sequence[DataType]:
        """Only its first element tells what a map in braces holds."""
        words, ahead = self._words, 0
        while words.peek() == "{" and words.peek(ahead) not in (":", ""):
            ahead += 1
        return shapes[-1] if ahead and words.peek(ahead + 2) == "." else shapes[0]

    def _term(self) -> Operand:
        words, depth = self._words, 0
        while words.accept("("):
            depth += 1
        operand = self._primary()
        for _ in range(_MAX_OPERATIONS):
            if operator := words.accept(*_BITWISE):
                operand = _bitwise(operand, _BITWISE[operator], read_bits(words, type_of(operand)))
            elif depth and words.accept(")"):
                depth -= 1
            elif not depth:
                return operand
        raise NotModelled("too long an expression")

    def _primary(self) -> Operand:
        words = self._words
        if words.accept("numgen"):
            # Taking turns gives each the same share as drawing does.
            words.expect("random", "inc")
            modulus = self._modulus()
            offset = DataType.INTEGER.unpack(self._integer()) if words.accept("offset") else 0
            return Random(modulus, offset)
        if words.accept("jhash"):
            field, modulus = self._field(), self._modulus()
            words.expect("seed")
            return Hash(field, modulus, DataType.INTEGER.unpack(self._integer()))
        return self._field()

    def _modulus(self) -> int:
        self._words.expect("mod")
        modulus = DataType.INTEGER.unpack(self._integer())
        if not modulus:
            raise ValueError("a modulus of 0")
        return modulus

    def _integer(self) -> bytes:
        return constant(self._words.take(), DataType.INTEGER)

    def _field(self) -> Field:
        words = self._words
        name = words.take()
        is_original = name == "ct" and bool(words.accept("original"))
        self.originals.append(is_original)
        if is_original and (name := words.take()) in _ORIGINAL_PORTS:
            return _ORIGINAL_PORTS[name]
        if name not in FIELDS:
            name += f" {words.take()}"
        if name.startswith("fib "):
            name += f" {words.take()}"
        if name not in FIELDS:
            raise NotModelled(name)
        field, need = FIELDS[name]
        if isinstance(need, Transport):
            self.implied.append(is_protocol(need))
        elif need and self._scope and need is not self._scope.family:
            raise OtherFamily
        return field


def read_bits(words: Words, data_type: DataType) -> bytes:
    """A constant, or flags with commas or bars between them."""
    if data_type not in FLAGS:
        return constant(words.take(), data_type)
    is_bracketed = words.accept("(")
    flags = [constant(words.take(), data_type)]
    while words.accept(",", "|"):
        flags.append(constant(words.take(), data_type))
    if is_bracketed:
        words.expect(")")
    return data_type.pack(reduce(or_, map(data_type.unpack, flags)))


def _bitwise(operand: Operand, operator: str, value: bytes) -> Masked:
    size = type_of(operand).size
    if not isinstance(operand, Masked):
        operand = Masked(operand, b"\xff" * size, bytes(size))
    mask, xor, bits = map(int.from_bytes, (operand.mask, operand.xor, value))
    if operator == "&":
        mask, xor = mask & bits, xor & bits
    elif operator == "|":
        mask, xor = mask & ~bits, xor | bits
    else:
        xor ^= bits
    return Masked(operand.operand, mask.to_bytes(size), xor.to_bytes(size))
