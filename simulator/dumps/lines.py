"""A dump's text, line by line, with what a terminal or an editor added taken out."""

import re
from typing import NamedTuple

from simulator.dumps.limits import MAX_LINES
from simulator.inputs.wording import printable
from simulator.model.cluster import InputError

_DECORATION = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]|[\ufeff\u200b\x1a\0]")


class Line(NamedTuple):
    text: str
    # "FILE:LINE".
    origin: str


def error_at(origin: str, reason: str) -> InputError:
    return InputError(printable(f"{origin}: {reason}"))


def _plain(text: str) -> str:
    text = _DECORATION.sub("", text).replace("\xa0", " ")
    if '"' not in text:
        # A word processor has curled every quote. Beside straight ones, these would be text.
        text = text.replace("\u201c", '"').replace("\u201d", '"')
    # Each terminal on the way, as of `kubectl exec -t` within ssh, adds a carriage return.
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


class Lines:
    def __init__(self, text: str, file: str) -> None:
        self.file = file
        plain = _plain(text)
        if plain.count("\n") > MAX_LINES:
            raise error_at(file, f"longer than the limit of {MAX_LINES:,} lines")
        # Mail and Markdown quote with ">".
        self.texts = [line.strip().lstrip("> \t") for line in plain.split("\n")]
        # Of the line last taken, counting from 1.
        self.number = 0

    def __iter__(self) -> "Lines":
        return self

    def __next__(self) -> str:
        """The next line that isn't blank."""
        texts = self.texts
        for index in range(self.number, len(texts)):
            if texts[index]:
                self.number = index + 1
                return texts[index]
        raise StopIteration

    def peek(self) -> str:
        """What `next` would give, or "" at the end."""
        number = self.number
        line, self.number = next(self, ""), number
        return line

    @property
    def origin(self) -> str:
        return f"{self.file}:{self.number}"

    @property
    def is_at_open_end(self) -> bool:
        """Whether the line last taken ends the file, with no line break after it."""
        return self.number == len(self.texts)

    def error(self, reason: str) -> InputError:
        return error_at(self.origin, reason)

    def truncated(self, sign: str) -> InputError:
        return self.error(f"the dump is truncated: {sign}")

    def malformed(self, reason: str) -> InputError:
        """A program ends its last line, so one that breaks off at the very end was cut."""
        if self.is_at_open_end:
            return self.truncated(f"its last line breaks off: {reason}")
        return self.error(reason)
