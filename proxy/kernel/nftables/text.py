"""Rules and tables as text that `nft -f` loads."""

import re
from collections.abc import Iterator

from proxy.kernel.nftables.api import Chain, ElementData, ElementKey, SetSpec, Span, Table, TableId
from proxy.kernel.nftables.rules import (
    ADDRESS_TYPES,
    CT_STATES,
    CT_STATUSES,
    TCP_FLAGS,
    Assign,
    Below,
    Compare,
    Concat,
    DataType,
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
    Rule,
    Statement,
    UpdateSet,
    Verdict,
    VerdictMap,
    padded,
    parts_of,
    type_of,
)
from proxy.net import Cidr, Family, Transport, format_address

MAX_COMMENT_LENGTH = 127

_ADDRESSES = (DataType.IPV4_ADDRESS, DataType.IPV6_ADDRESS)
_FLAGS = {
    DataType.CT_STATE: CT_STATES,
    DataType.CT_STATUS: CT_STATUSES,
    DataType.TCP_FLAGS: TCP_FLAGS,
}
_NAMES = {
    DataType.PROTOCOL: {protocol.value: protocol.label for protocol in Transport},
    DataType.ADDRESS_TYPE: {number: name for name, number in ADDRESS_TYPES.items()},
}
_UNQUOTABLE = re.compile(r'[^ -~]|["\\]')


def quotable(text: str) -> str:
    """nft's strings have no escapes, so text that could end one early is replaced."""
    return _UNQUOTABLE.sub("?", text)[:MAX_COMMENT_LENGTH]


def family_name(family: Family) -> str:
    return "ip" if family is Family.IPV4 else "ip6"


def format_table(table_id: TableId, table: Table) -> str:
    lines = [f"table {family_name(table_id.family)} {table_id.name} {{"]
    if table.is_dormant:
        lines.append("\tflags dormant")
    for name, spec in table.sets.items():
        lines += _set_lines(name, spec, table)
    for name, chain in table.chains.items():
        lines += _chain_lines(name, chain, table_id.family)
    return "\n".join([*lines, "}\n"])


def format_rule(rule: Rule, family: Family) -> str:
    words = [format_statement(statement, family) for statement in rule.statements]
    return " ".join(words) + _comment(rule.comment)


def format_statement(statement: Statement, family: Family) -> str:
    match statement:
        case Compare():
            return _comparison(statement)
        case Below(operand, limit, negated):
            return f"{format_operand(operand)} {'>=' if negated else '<'} {limit}"
        case InSet(key, name, negated):
            return f"{format_operand(key)} {'!= ' if negated else ''}@{name}"
        case VerdictMap(key, name):
            return f"{format_operand(key)} vmap @{name}"
        case Assign(field, value):
            return f"{field.text} set {format_operand(value, field.data_type)}"
        case UpdateSet() | DeleteFromSet():
            return _set_change(statement)
        case Opaque(text):
            return text
    return _ending(statement, family)


def format_operand(operand: Operand, constant_type: DataType = DataType.INTEGER) -> str:
    match operand:
        case Field():
            return operand.text
        case Random(modulus, offset):
            return f"numgen random mod {modulus}" + (f" offset {offset}" if offset else "")
        case Hash(field, modulus, seed):
            return f"jhash {field.text} mod {modulus} seed {seed:#x}"
        case Masked():
            return _bitwise(operand)
        case Concat(parts):
            return " . ".join(map(format_operand, parts))
        case Mapped(key, name):
            return f"{format_operand(key)} map @{name}"
    return format_value(operand, constant_type)


def format_value(value: bytes, data_type: DataType) -> str:
    if data_type in _ADDRESSES:
        return format_address(value)
    if data_type is DataType.INTERFACE_NAME:
        name, end, _ = value.decode(errors="replace").partition("\0")
        return f'"{quotable(name)}{"" if end else "*"}"'
    number = data_type.unpack(value)
    if data_type is DataType.MARK:
        return f"{number:#010x}"
    if data_type is DataType.CLASS_ID:
        return f"{number >> 16:x}:{number & 0xFFFF:x}"
    if data_type in _FLAGS and number:
        return ",".join(name for name, bit in _FLAGS[data_type].items() if number & bit)
    return _NAMES.get(data_type, {}).get(number, str(number))


def format_element(spec: SetSpec, key: ElementKey, data: ElementData) -> str:
    assert spec.key is not None
    text = _format_parts(spec.key, key)
    if isinstance(data, Verdict):
        return f"{text}{_comment(data.comment)} : {_verdict(data)}"
    if isinstance(data, str):
        return text + _comment(data)
    if data is not None and spec.data is not None:
        return f"{text} : {_format_parts(spec.data, data)}"
    return text


def _comment(text: str) -> str:
    return f' comment "{quotable(text)}"' if text else ""


def _verdict(verdict: Verdict) -> str:
    return f"{verdict.kind.name.lower()} {verdict.chain}".rstrip()


def _ending(statement: Dnat | Masquerade | Reject | Verdict, family: Family) -> str:
    match statement:
        case Dnat(Concat((bytes(address), bytes(port)))):
            host = format_address(address)
            host = host if family is Family.IPV4 else f"[{host}]"
            return f"dnat to {host}:{int.from_bytes(port)}"
        case Dnat(bytes(address)):
            return f"dnat to {format_address(address)}"
        case Dnat(target, keeps_port=True):
            return f"dnat to {format_operand(target)}"
        case Reject(with_reset=True):
            return "reject with tcp reset"
        case Dnat(target):
            return f"dnat {family_name(family)} to {format_operand(target)}"
        case Masquerade(fully_random):
            return "masquerade fully-random" if fully_random else "masquerade"
        case Verdict():
            return _verdict(statement)
    return "reject"


def _set_change(change: UpdateSet | DeleteFromSet) -> str:
    element = format_operand(change.key)
    if isinstance(change, UpdateSet) and change.timeout_ms:
        seconds, rest = divmod(change.timeout_ms, 1000)
        element += f" timeout {seconds}s" + (f"{rest}ms" if rest else "")
    if change.data is not None:
        element += f" : {format_operand(change.data)}"
    verb = "update" if isinstance(change, UpdateSet) else "delete"
    return f"{verb} @{change.set} {{ {element} }}"


def _bitwise(masked: Masked) -> str:
    text, data_type = format_operand(masked.operand), type_of(masked)
    if any(masked.xor) and all(m ^ x == 0xFF for m, x in zip(masked.mask, masked.xor, strict=True)):
        return f"{text} | {format_value(masked.xor, data_type)}"
    if masked.mask.strip(b"\xff"):
        text += f" & {format_value(masked.mask, data_type)}"
    return f"{text} ^ {format_value(masked.xor, data_type)}" if any(masked.xor) else text


def _comparison(compare: Compare) -> str:
    operand, data_type = compare.operand, type_of(compare.operand)
    relation = "!= " if compare.negated else ""
    value = format_value(compare.value, data_type)
    if not isinstance(operand, Masked):
        return f"{format_operand(operand)} {relation}{value}"
    field = format_operand(operand.operand)
    if data_type in _FLAGS and not any(compare.value):
        return f"{field} {'' if compare.negated else '! '}{format_value(operand.mask, data_type)}"
    cidr = Cidr(compare.value, int.from_bytes(operand.mask).bit_count())
    if data_type in _ADDRESSES and cidr.mask == operand.mask and not any(operand.xor):
        return f"{field} {relation}{cidr}"
    return f"{format_operand(operand)} {relation or '== '}{value}"


def _format_parts(example: Operand, value: ElementKey) -> str:
    first, last = value if isinstance(value, Span) else (value, value)
    texts = []
    offset = 0
    for data_type in map(type_of, parts_of(example)):
        part = slice(offset, offset + data_type.size)
        texts.append(_format_range(first[part], last[part], data_type))
        offset += padded(data_type.size)
    return " . ".join(texts)


def _format_range(first: bytes, last: bytes, data_type: DataType) -> str:
    if first == last:
        return format_value(first, data_type)
    if data_type in _ADDRESSES:
        host_bits = (int.from_bytes(first) ^ int.from_bytes(last)).bit_length()
        cidr = Cidr.around(first, 8 * len(first) - host_bits)
        if (cidr.first, cidr.last) == (first, last):
            return str(cidr)
    return f"{format_value(first, data_type)}-{format_value(last, data_type)}"


def _set_lines(name: str, spec: SetSpec, table: Table) -> Iterator[str]:
    if spec.key is None:
        yield f"\t# set {name} is of a type that can't be shown"
        return
    data = " : verdict" if spec.holds_verdicts else ""
    if spec.data is not None:
        data = f" : {format_operand(spec.data)}"
    yield f"\t{'map' if spec.is_map else 'set'} {name} {{"
    yield f"\t\ttypeof {format_operand(spec.key)}{data}"
    if spec.size:
        yield f"\t\tsize {spec.size}"
    if spec.has_intervals or spec.is_dynamic:
        yield f"\t\tflags {'interval' if spec.has_intervals else 'dynamic,timeout'}"
    if spec.counts_packets:
        yield "\t\tcounter"
    if elements := table.elements.get(name):
        yield "\t\telements = {"
        yield from (f"\t\t\t{format_element(spec, *element)}," for element in elements.items())
        yield "\t\t}"
    yield "\t}"


def _chain_lines(name: str, chain: Chain, family: Family) -> Iterator[str]:
    yield f"\tchain {name} {{"
    if base := chain.attachment:
        hook, policy = base.hook.name.lower(), base.policy.name.lower()
        yield f"\t\ttype {base.type} hook {hook} priority {base.priority}; policy {policy};"
    yield from (f"\t\t{format_rule(rule, family)}" for rule in chain.rules)
    yield "\t}"
