"""Reads `nft --json list ruleset` into the outline that its text gives."""

import json
import re
from typing import Any

from simulator.dumps.lines import Line, Lines, error_at
from simulator.dumps.nft.listing import ListedChain, ListedSet, ListedTable
from simulator.dumps.nft.spelling import quoted, spell, spell_element, spell_type

_SURROGATES = re.compile(r"\\u[dD][89a-fA-F][0-9a-fA-F]{2}")


def read_json(lines: Lines) -> list[ListedTable]:
    """It starts on the line last taken. All of it may be on that line, so handles mark places."""
    origin = lines.origin
    tables: dict[tuple[str, str], ListedTable] = {}
    document = _decode(lines)
    entries = document.get("nftables")
    if not isinstance(entries, list):
        raise error_at(origin, 'this JSON is not from nft: it has no list "nftables"')
    for number, entry in enumerate(entries, start=1):
        try:
            [(kind, body)] = entry.items()
            _add(tables, kind, body, origin)
        except (TypeError, LookupError, ValueError, AttributeError, RecursionError):
            reason = f'entry {number} of "nftables" is not as nft writes it, or lacks its table'
            raise error_at(origin, reason) from None
    return list(tables.values())


def _decode(lines: Lines) -> dict[str, Any]:
    text = _SURROGATES.sub("??????", "\n".join(lines.texts[lines.number - 1 :]).rstrip())
    try:
        decoded: tuple[dict[str, Any], int] = json.JSONDecoder().raw_decode(text)
    except json.JSONDecodeError as error:
        lines.number += error.lineno - 1
        # Whatever was cut short, be it a string or `null`, no bracket closes after it.
        if not re.search(r"[]}]", text[error.pos :]):
            raise lines.truncated("its JSON has no end") from None
        raise lines.error(f"not valid JSON, at column {error.colno}: {error.msg}") from None
    except (RecursionError, ValueError):
        raise lines.error("this JSON is nested too deeply, or has too long a number") from None
    document, end = decoded
    lines.number += text.count("\n", 0, end)
    return document


def _add(tables: dict[tuple[str, str], ListedTable], kind: str, body: Any, origin: str) -> None:
    if kind == "table":
        family, name = str(body["family"]), str(body["name"])
        tables[family, name] = ListedTable(family, name, origin, "dormant" in body.get("flags", ()))
    elif kind in ("chain", "rule", "set", "map"):
        table = tables[body["family"], body["table"]]
        place = f"{origin}, handle {body['handle']}" if "handle" in body else origin
        if kind == "chain":
            table.chains[str(body["name"])] = ListedChain(_attachment(body, place))
        elif kind == "rule":
            table.chains[body["chain"]].rules.append(Line(_rule(body), place))
        else:
            table.sets[str(body["name"])] = _set(body, place)


def _attachment(chain: dict[str, Any], origin: str) -> Line | None:
    if "hook" not in chain:
        return None
    text = "type {type} hook {hook} priority {prio}; policy {policy};"
    return Line(text.format_map({"policy": "accept", **chain}), origin)


def _rule(rule: dict[str, Any]) -> str:
    comment = [f"comment {quoted(rule['comment'])}"] if "comment" in rule else []
    return " ".join([*map(spell, rule.get("expr", ())), *comment])


def _set(body: dict[str, Any], origin: str) -> ListedSet:
    types = [spell_type(body[name]) for name in ("type", "map") if name in body]
    attributes = {"type": " : ".join(types)}
    attributes |= {name: spell(body[name]) for name in ("flags", "size") if name in body}
    if "timeout" in body:
        attributes["timeout"] = f"{body['timeout']}s"
    elements = [Line(spell_element(element), origin) for element in body.get("elem", ())]
    return ListedSet(origin, attributes, elements)
