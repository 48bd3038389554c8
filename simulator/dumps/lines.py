"""A dump's text, line by line, with what a terminal or an editor added taken out."""

import re
from typing import NamedTuple

from simulator.cluster import InputError
from simulator.inputs.wording import printable

_DECORATION = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]|[\ufeff\u200b\x1a\0]")


class Line(NamedTuple):
    text: str
    # "FILE:LINE".
    origin: str


def error_at(origin: str, reason: str) -> InputError:
    return InputError(printable(f"{origin}: {reason}"))


class Lines:
    def __init__(self, text: str, file: str) -> None:
        self.file = file
        plain = _DECORATION.sub("", text).replace("\xa0", " ").replace("\r\n", "\n")
        self.texts = [line.strip() for line in plain.replace("\r", "\n").split("\n")]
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

    @property
    def origin(self) -> str:
        return f"{self.file}:{self.number}"

    def error(self, reason: str) -> InputError:
        return error_at(self.origin, reason)

    def truncated(self, sign: str) -> InputError:
        return self.error(f"the dump is truncated: {sign}")

    def malformed(self, reason: str) -> InputError:
        """A program ends its last line, so one that breaks off at the very end was cut."""
        is_cut = self.number == len(self.texts)
        return (
            self.truncated(f"its last line breaks off: {reason}") if is_cut else self.error(reason)
        )
