"""Draws a trace as SVG: a lane for each node, with the packet moving from left to right."""

from collections import Counter

from proxy.net import format_address
from simulator.model.outcome import Verdict
from simulator.views.markup import escape
from simulator.views.story import Ending, Story, Visit

_MARGIN = 16
_CLIENT_WIDTH, _VISIT_WIDTH, _ENDING_WIDTH = 230, 150, 400
_GAP = 56
_BOX_HEIGHT = 50
_ROW = _BOX_HEIGHT + 12
_LANE_TITLE, _LANE_GAP = 30, 8
# The average width of a character, in pixels.
_CHARACTER = 7.6


def draw(story: Story, endings: list[Ending], anchor: str) -> str:
    """Each ending links to `anchor` followed by its index."""
    return _Diagram(story, endings).svg(anchor)


class _Diagram:
    def __init__(self, story: Story, endings: list[Ending]) -> None:
        self._story = story
        self._endings = endings
        self._columns = max(len(ending.request) for ending in endings)
        self._width = self._left(self._columns) + _ENDING_WIDTH + _MARGIN
        lanes = [story.client.node]
        lanes += [visit.node for ending in endings for visit in ending.request]
        lanes += map(_lane_of, endings)
        rows = Counter(map(_lane_of, endings))
        # The top and the number of rows of each lane. That of "" is for all outside the cluster.
        self._lanes: dict[str, tuple[int, int]] = {}
        self._height = 0
        for lane in dict.fromkeys(lanes):
            self._lanes[lane] = self._height, rows[lane] or 1
            self._height += _LANE_TITLE + _ROW * (rows[lane] or 1) + _LANE_GAP

    def svg(self, anchor: str) -> str:
        story = self._story
        parts = [self._lane(name, *extent) for name, extent in self._lanes.items()]
        rows: Counter[str] = Counter()
        for index, ending in enumerate(self._endings):
            lane = _lane_of(ending)
            y = self._lanes[lane][0] + _LANE_TITLE + _ROW * rows[lane] + _BOX_HEIGHT // 2
            rows[lane] += 1
            style = f"route {ending.outcome.verdict}"
            parts.append(f'<a href="#{anchor}{index}" class="{style}">{self._route(ending, y)}</a>')
        parts += self._visits()
        client, address = story.client, format_address(story.header.source)
        lines = (client.name, f"{client.kind} · {address}" if client.node else "outside client")
        parts.append(_box(_MARGIN, self._middle(client.node), _CLIENT_WIDTH, "client", *lines))
        return (
            f'<svg viewBox="0 0 {self._width} {self._height - _LANE_GAP}" role="img" '
            f'aria-label="The paths across nodes">{"".join(parts)}</svg>'
        )

    def _left(self, column: int) -> int:
        return _MARGIN + _CLIENT_WIDTH + _GAP + column * (_VISIT_WIDTH + _GAP)

    def _middle(self, lane: str) -> int:
        top, rows = self._lanes[lane]
        return top + _LANE_TITLE + (_ROW * (rows - 1) + _BOX_HEIGHT) // 2

    def _lane(self, name: str, top: int, rows: int) -> str:
        return (
            f'<rect class="lane{"" if name else " outside"}" x="0.5" y="{top + 0.5}" rx="10" '
            f'width="{self._width - 1}" height="{_LANE_TITLE + _ROW * rows - 1}"/>'
            f'<text class="lane-name" x="{_MARGIN}" y="{top + 20}">'
            f"{escape(name or 'outside the cluster')}</text>"
        )

    def _route(self, ending: Ending, end_y: int) -> str:
        x, y = _MARGIN + _CLIENT_WIDTH, self._middle(self._story.client.node)
        path = f"M{x} {y}"
        for column, visit in enumerate(ending.request):
            left, middle = self._left(column), self._middle(visit.node)
            path += f"{_curve(x, y, left, middle)}h{_VISIT_WIDTH}"
            x, y = left + _VISIT_WIDTH, middle
        left = self._left(self._columns)
        path += f"H{left - _GAP}{_curve(left - _GAP, y, left - 8, end_y)}"
        thickness = 1.5 + 2.5 * ending.outcome.probability
        return (
            f'<path class="wire" d="{path}" stroke-width="{thickness:.1f}"/>'
            f'<path class="tip" d="M{left} {end_y}l-10 -6v12z"/>'
            f"{_box(left, end_y, _ENDING_WIDTH, 'ending', *_captions(ending), ending.share)}"
        )

    def _visits(self) -> list[str]:
        places: dict[tuple[int, str], list[Visit]] = {}
        for ending in self._endings:
            for column, visit in enumerate(ending.request):
                places.setdefault((column, visit.node), []).append(visit)
        return [
            _box(self._left(column), self._middle(node), _VISIT_WIDTH, *_doing(visits))
            for (column, node), visits in places.items()
        ]


def _lane_of(ending: Ending) -> str:
    return ending.server.node if ending.server else ending.outcome.hops[-1].node


def _doing(visits: list[Visit]) -> tuple[str, str, str]:
    counts = Counter(deed for visit in visits for deed in visit.deeds)
    deeds = [deed if n == len(visits) else f"{deed} (some)" for deed, n in counts.items()]
    return ("visit nat", deeds[0], ", ".join(deeds[1:])) if deeds else ("visit", "no NAT", "")


def _captions(ending: Ending) -> tuple[str, str]:
    outcome = ending.outcome
    if ending.server and outcome.verdict is Verdict.DELIVERED:
        return ending.server.name, f"{outcome.destination} sees {outcome.source}"
    return f"{outcome.verdict}{' (the reply)' if ending.server else ''}", ending.reason


def _curve(x: int, y: int, to_x: int, to_y: int) -> str:
    half = (x + to_x) // 2
    return f"C{half} {y} {half} {to_y} {to_x} {to_y}"


def _box(x: int, y: int, width: int, style: str, title: str, note: str, badge: str = "") -> str:
    room = (width - 24) / _CHARACTER
    return (
        f'<g class="{style}" transform="translate({x} {y})">'
        f"<title>{escape(title)}&#10;{escape(note)}</title>"
        f'<rect y="{-_BOX_HEIGHT // 2}" width="{width}" height="{_BOX_HEIGHT}" rx="8"/>'
        f'<text class="title" x="12" y="{-4 if note else 5}">'
        f"{_fit(title, room - len(badge))}</text>"
        f'<text class="note" x="12" y="14">{_fit(note, room * 1.2)}</text>'
        f'<text class="share" x="{width - 12}" y="-4">{badge}</text></g>'
    )


def _fit(text: str, room: float) -> str:
    return escape(text if len(text) <= room else f"{text[: int(room) - 1]}…")
