"""A rule or a list of elements, word by word."""

import re

_WORD = re.compile(r'"[^"]*"|[{},()]|[^\s{},()"]+|"')


class NotModelled(ValueError):  # noqa: N818
    """nft may well have printed this, but the walk has no meaning for it."""


class Words:
    __slots__ = ("_words", "at")

    def __init__(self, text: str) -> None:
        is_plain = not ('"' in text or "," in text or "{" in text or "(" in text)
        self._words: list[str] = text.split() if is_plain else _WORD.findall(text)
        self.at = 0

    def peek(self, ahead: int = 0) -> str:
        """Empty past the end."""
        index = self.at + ahead
        return self._words[index] if index < len(self._words) else ""

    def take(self) -> str:
        if self.at >= len(self._words):
            raise ValueError("it ends too soon")
        self.at += 1
        return self._words[self.at - 1]

    def accept(self, *options: str) -> str:
        """Take the next word if it is one of these. Otherwise the result is empty."""
        if self.at < len(self._words) and self._words[self.at] in options:
            self.at += 1
            return self._words[self.at - 1]
        return ""

    def expect(self, *options: str) -> str:
        if not (word := self.accept(*options)):
            raise ValueError(f"expected {options[0]!r}, not {self.peek()[:40]!r}")
        return word

    def since(self, start: int) -> str:
        return " ".join(self._words[start : self.at]).replace(" ,", ",")
