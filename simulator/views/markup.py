"""Text from users, made safe to stand in HTML or SVG."""

import html

from simulator.inputs.wording import printable


def escape(text: str) -> str:
    """Control characters are spelt out, since a page may be printed to a terminal."""
    return html.escape(printable(text))
