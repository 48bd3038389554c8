"""Spells the statements and expressions of nft's JSON as its text does."""

import re
from collections.abc import Callable
from typing import Any

from proxy.kernel.nftables.text import quotable

_NAMED_BY_TEXT = ("iifname", "oifname", "iif", "oif")
_OPERATORS = ("&", "|", "^", "<<", ">>")
_TESTS_BITS = re.compile(r"^(ct state|ct status|tcp flags)$|[&|^]|<<|>>").search


def spell(value: Any) -> str:
    """JSON of another shape raises TypeError, LookupError, ValueError or AttributeError."""
    if type(value) is str:
        return value
    if type(value) is dict and len(value) == 1:
        [(name, body)] = value.items()
        return _SPELLINGS[name](body) if name in _SPELLINGS else _spell_other(name, body)
    if isinstance(value, bool):
        return "exists" if value else "missing"
    if isinstance(value, int):
        return str(value)
    if isinstance(value, list):
        return ",".join(map(spell, value))
    raise TypeError(type(value))


def _spell_other(name: str, body: Any) -> str:
    if name in _OPERATORS:
        return f" {name} ".join([spell(body[0]), *map(_bracketed, body[1:])])
    return _join(name, _options(body) if isinstance(body, dict) else body and spell(body))


def spell_element(element: Any) -> str:
    return " : ".join(map(spell, element)) if isinstance(element, list) else spell(element)


def spell_type(value: Any) -> str:
    if isinstance(value, dict):
        return spell(value["typeof"])
    return " . ".join(value) if isinstance(value, list) else str(value)


def quoted(text: str) -> str:
    return f'"{quotable(text)}"'


def _bracketed(value: Any) -> str:
    is_operation = isinstance(value, dict) and "|" in value
    return f"({spell(value)})" if is_operation else spell(value)


def _join(*words: str | None) -> str:
    return " ".join(filter(None, words))


def _options(body: dict[str, Any]) -> str:
    return " ".join(f"{name} {quoted(str(value))}" for name, value in body.items())


def _match(body: dict[str, Any]) -> str:
    left, relation, right = spell(body["left"]), body["op"], body["right"]
    is_implied = relation == "in" or (relation == "==" and not _TESTS_BITS(left))
    is_name = left in _NAMED_BY_TEXT and isinstance(right, str) and not right.startswith("@")
    return _join(left, None if is_implied else relation, quoted(right) if is_name else spell(right))


def _payload(body: dict[str, Any]) -> str:
    if "base" in body:
        return f"@{body['base']},{body['offset']},{body['len']}"
    return _join(body.get("tunnel"), body["protocol"], body["field"])


def _conntrack(body: dict[str, Any]) -> str:
    return _join("ct", body.get("dir"), body.get("family"), body["key"])


def _modulus(body: dict[str, Any]) -> str:
    # Some versions print these as signed numbers.
    options = [name for name in ("mod", "seed", "offset") if body.get(name)]
    return " ".join(f"{name} {body[name] % 2**32}" for name in options)


def _element(body: dict[str, Any]) -> str:
    times = [f"{name} {body[name]}s" for name in ("timeout", "expires") if body.get(name)]
    comment = body.get("comment") and f"comment {quoted(body['comment'])}"
    stateful = [name for name in ("limit", "quota") if name in body]
    return _join(spell(body["val"]), *times, comment, *stateful)


def _set(body: Any) -> str:
    if isinstance(body, dict) and "op" in body:
        extra = [spell(each) for each in body.get("stmt", ())]
        return _join(body["op"], body["set"], "{", spell(body["elem"]), *extra, "}")
    elements = body if isinstance(body, list) else [body]
    return f"{{ {', '.join(map(spell_element, elements))} }}"


def _map(body: dict[str, Any]) -> str:
    if "op" in body:
        return f"{body['op']} {body['map']} {{ {spell(body['elem'])} : {spell(body['data'])} }}"
    return f"{spell(body['key'])} map {spell(body['data'])}"


def _nat(name: str) -> Callable[[dict[str, Any] | None], str]:
    def spelling(body: dict[str, Any] | None) -> str:
        body = body or {}
        target = spell(body.get("addr", ""))
        if "port" in body:
            is_plain = isinstance(body.get("addr", ""), str)
            target = f"[{target}]" if is_plain and ":" in target else target
            target += f"{'' if is_plain else ' '}:{spell(body['port'])}"
        flags = spell(body.get("flags", ""))
        return _join(name, body.get("family"), target and f"to {target}", flags)

    return spelling


def _reject(body: dict[str, Any] | None) -> str:
    return _join("reject with", body["type"], body.get("expr")) if body else "reject"


def _counter(body: Any) -> str:
    if isinstance(body, dict) and "map" in body:
        return f"counter name {spell(body)}"
    if isinstance(body, dict):
        return f"counter packets {body['packets']} bytes {body['bytes']}"
    return f"counter name {quoted(body)}" if body else "counter"


_SPELLINGS: dict[str, Callable[[Any], str]] = {
    "match": _match,
    "payload": _payload,
    "meta": lambda body: _join("" if body["key"] in _NAMED_BY_TEXT else "meta", body["key"]),
    "ct": _conntrack,
    "fib": lambda body: f"fib {spell(body['flags']).replace(',', ' . ')} {body['result']}",
    "numgen": lambda body: f"numgen {body['mode']} {_modulus(body)}",
    "jhash": lambda body: f"jhash {spell(body['expr'])} {_modulus(body)}",
    "concat": lambda body: " . ".join(map(spell, body)),
    "prefix": lambda body: f"{spell(body['addr'])}/{body['len']}",
    "range": lambda body: "-".join(map(spell, body)),
    "elem": _element,
    "set": _set,
    "map": _map,
    "vmap": lambda body: f"{spell(body['key'])} vmap {spell(body['data'])}",
    "mangle": lambda body: f"{spell(body['key'])} set {spell(body['value'])}",
    "jump": lambda body: f"jump {body['target']}",
    "goto": lambda body: f"goto {body['target']}",
    "reject": _reject,
    "counter": _counter,
    "tcp option": lambda body: _join("tcp option", body.get("name"), body.get("field")),
    "xt": lambda body: f"xt {body['type']} {body['name']}" if body else "xt",
    **{name: _nat(name) for name in ("dnat", "snat", "masquerade", "redirect")},
}
