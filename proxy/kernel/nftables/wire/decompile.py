"""Recovers statements from the kernel's register machine. What doesn't fit comes back Opaque."""

from collections.abc import Callable
from functools import lru_cache

from proxy.kernel.netlink import attribute_map, read_attributes, read_string
from proxy.kernel.nftables.rules import (
    Assign,
    Below,
    Compare,
    Concat,
    DeleteFromSet,
    Dnat,
    Field,
    Hash,
    InSet,
    Mapped,
    Masked,
    Masquerade,
    Opaque,
    Operand,
    Random,
    Reject,
    Statement,
    UpdateSet,
    Verdict,
    VerdictMap,
)
from proxy.kernel.nftables.wire import codes
from proxy.kernel.nftables.wire.data import read_data
from proxy.net import Family


class _ForeignError(Exception):
    """The rule does something that our statements can't say."""


def _require(condition: object) -> None:
    if not condition:
        raise _ForeignError


class _Expression:
    def __init__(self, payload: bytes) -> None:
        attributes = attribute_map(payload)
        self.name = read_string(attributes[codes.EXPRESSION_NAME])
        values = attribute_map(attributes.get(codes.EXPRESSION_DATA, b""))
        labels = enumerate(codes.EXPRESSIONS.get(self.name, ()), start=1)
        self.values = {label: values[kind] for kind, label in labels if kind in values}

    def __contains__(self, label: str) -> bool:
        return label in self.values

    def __getitem__(self, label: str) -> int:
        return int.from_bytes(self.values.get(label, b""))

    def offset(self, label: str) -> int:
        """Where a register starts. The kernel names every fourth word by an older numbering."""
        register = self[label]
        is_word = register >= codes.FIRST_WORD_REGISTER
        return 4 * (register - codes.FIRST_WORD_REGISTER) if is_word else 16 * (register - 1)

    def constant(self, label: str) -> bytes:
        data = read_data(self.values[label]) if label in self else None
        if not isinstance(data, bytes):
            raise _ForeignError
        return data


# Most expressions recur in rule after rule.
_expression = lru_cache(maxsize=256)(_Expression)


def decompile_rule(payload: bytes, family: Family) -> tuple[Statement, ...]:
    expressions = [_expression(each) for _, each in read_attributes(payload)]
    try:
        return _Machine(family).run(expressions)
    except _ForeignError:
        return (Opaque(" ".join(expression.name for expression in expressions)),)


class _Machine:
    """Runs a rule with operands in its registers, in place of values."""

    def __init__(self, family: Family) -> None:
        self._family = family
        self._registers: dict[int, Operand] = {}
        self._is_reordered = False

    def run(self, expressions: list[_Expression]) -> tuple[Statement, ...]:
        statements: list[Statement] = []
        for expression in expressions:
            _require(expression.name in _STEPS)
            result = _STEPS[expression.name](self, expression)
            if isinstance(result, Operand):
                self._registers[expression.offset("register")] = result
            else:
                _require(not self._is_reordered)
                statements.append(result)
        _require(not self._registers)
        return tuple(statements)

    def _take(self, expression: _Expression, label: str = "source") -> Operand:
        """Use up a register and those after it, which hold the rest of a concatenation."""
        start = expression.offset(label)
        _require(start in self._registers)
        parts = [self._registers.pop(at) for at in sorted(self._registers) if at >= start]
        return parts[0] if len(parts) == 1 else Concat(tuple(parts))

    def field(self, expression: _Expression) -> Field | Masked | Assign:
        for field, (name, attributes) in codes.LOCATIONS.items():
            if name == expression.name and all(expression[k] == v for k, v in attributes.items()):
                return Assign(field, self._take(expression)) if "source" in expression else field
        return self._prefix(expression)

    def _prefix(self, expression: _Expression) -> Masked:
        """For a range of whole bytes, nft loads only those."""
        size, length = self._family.address_size, expression["size"]
        _require(expression.name == "payload" and "source" not in expression and length < size)
        loaded = {"base": expression["base"], "offset": expression["offset"], "size": size}
        for field in (Field.saddr(self._family), Field.daddr(self._family)):
            if codes.LOCATIONS[field].attributes == loaded:
                return Masked(field, (b"\xff" * length).ljust(size, b"\0"), bytes(size))
        raise _ForeignError

    def immediate(self, expression: _Expression) -> bytes | Verdict:
        return read_data(expression.values["data"])

    def random(self, expression: _Expression) -> Random:
        _require(expression["type"] == codes.RANDOM_NUMBER)
        return Random(expression["modulus"], expression["offset"])

    def hash(self, expression: _Expression) -> Hash:
        field = self._take(expression)
        if not isinstance(field, Field) or expression["type"] or expression["offset"]:
            raise _ForeignError
        return Hash(field, expression["modulus"], expression["seed"])

    def bitwise(self, expression: _Expression) -> Masked:
        _require(not expression["operation"])
        return Masked(
            self._take(expression), expression.constant("mask"), expression.constant("xor")
        )

    def reorder(self, expression: _Expression) -> Operand:
        self._is_reordered = True
        _require(expression["operation"] == codes.TO_NETWORK_ORDER)
        return self._take(expression)

    def compare(self, expression: _Expression) -> Compare | Below:
        operand, value = self._take(expression), expression.constant("data")
        if (relation := expression["operation"]) in (codes.EQUAL, codes.NOT_EQUAL):
            value = value.ljust(len(operand.mask), b"\0") if isinstance(operand, Masked) else value
            return Compare(operand, value, negated=relation == codes.NOT_EQUAL)
        _require(relation in (codes.LESS, codes.NOT_LESS))
        _require(
            isinstance(operand, Random | Hash) if self._is_reordered else operand is Field.DPORT
        )
        self._is_reordered = False
        return Below(operand, int.from_bytes(value), negated=relation == codes.NOT_LESS)

    def lookup(self, expression: _Expression) -> InSet | VerdictMap | Mapped:
        key, name = self._take(expression), read_string(expression.values["set"])
        if "register" not in expression:
            return InSet(key, name, negated=bool(expression["flags"]))
        is_verdict = expression["register"] == codes.VERDICT_REGISTER
        return VerdictMap(key, name) if is_verdict else Mapped(key, name)

    def change_set(self, expression: _Expression) -> UpdateSet | DeleteFromSet:
        data = self._take(expression, "data_source") if "data_source" in expression else None
        key, name = self._take(expression), read_string(expression.values["set"])
        if expression["operation"] == codes.SET_DELETE:
            return DeleteFromSet(name, key, data)
        _require(expression["operation"] == codes.SET_UPDATE)
        return UpdateSet(name, key, data, expression["timeout"])

    def nat(self, expression: _Expression) -> Dnat:
        keeps_port = not expression["port_source"]
        port = expression.offset("port_source") - expression.offset("source")
        _require(expression["type"] == codes.NAT_DESTINATION)
        # nft gives a constant address and port a whole register each.
        is_constant = all(isinstance(each, bytes) for each in self._registers.values())
        _require(keeps_port or port == self._family.address_size or (is_constant and port == 16))
        _require(expression["last_address"] in (0, expression["source"]))
        _require(expression["last_port"] in (0, expression["port_source"]))
        return Dnat(self._take(expression), keeps_port)

    def masquerade(self, expression: _Expression) -> Masquerade:
        _require(expression["flags"] in (0, codes.NAT_FULLY_RANDOM))
        return Masquerade(fully_random=bool(expression["flags"]))

    def reject(self, expression: _Expression) -> Reject:
        if expression["type"] == codes.REJECT_WITH_RESET:
            return Reject(with_reset=True)
        _require(
            not expression["type"] and expression["code"] == codes.PORT_UNREACHABLE[self._family]
        )
        return Reject()


_STEPS: dict[str, Callable[[_Machine, _Expression], Operand | Statement]] = {
    "bitwise": _Machine.bitwise,
    "byteorder": _Machine.reorder,
    "cmp": _Machine.compare,
    "ct": _Machine.field,
    "dynset": _Machine.change_set,
    "fib": _Machine.field,
    "hash": _Machine.hash,
    "immediate": _Machine.immediate,
    "lookup": _Machine.lookup,
    "masq": _Machine.masquerade,
    "meta": _Machine.field,
    "nat": _Machine.nat,
    "numgen": _Machine.random,
    "payload": _Machine.field,
    "reject": _Machine.reject,
}
