"""Reads all the JSON that Go does. msgspec refuses some of it, even in a field that it skips.

Whoever may edit an object can nest its `managedFields` thousands deep, and the API server passes
that on. Without this, one such object would stop every node's proxy.
"""

import re
from typing import TypeVar

from msgspec import DecodeError, Raw, ValidationError
from msgspec.json import Decoder

T = TypeVar("T")

# Far past any field that is read, and far short of the interpreter's limit.
_DEEPEST = 100
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]', re.DOTALL)
_ESCAPE = re.compile(r"\\ud[89ab]..\\ud[c-f]..|(?P<lone>\\ud[89a-f]..)|\\.", re.IGNORECASE)


def decode(decoder: Decoder[T], data: bytes | bytearray | Raw) -> T:
    """Broken text becomes U+FFFD, and what lies too deep becomes null. Raises ValueError."""
    try:
        return decoder.decode(data)
    except ValidationError:
        raise
    except (DecodeError, UnicodeError, RecursionError):
        text = bytes(data).decode(errors="replace")
    text = _ESCAPE.sub(lambda escape: r"\ufffd" if escape["lone"] else escape[0], text)
    return decoder.decode(_pruned(text))


def _pruned(text: str) -> str:
    kept, start, depth = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(text):
        if token[0] in ("[", "{"):
            depth += 1
            if depth == _DEEPEST:
                kept.append(text[start : token.start()])
                start = len(text)
        elif token[0] in ("]", "}"):
            if depth == _DEEPEST:
                kept.append("null")
                start = token.end()
            depth -= 1
    return "".join([*kept, text[start:]])
