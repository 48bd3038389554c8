"""Traces as one HTML page, which runs no script and fetches nothing."""

from collections.abc import Iterator, Sequence
from importlib.resources import files

from simulator.check.finding import Finding
from simulator.model.outcome import Hop, Verdict
from simulator.views.diagram import draw
from simulator.views.markup import escape
from simulator.views.story import Ending, Story, describe, objects_behind, place_of

_MAX_ENDINGS = 40
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def as_html(stories: Sequence[Story], assumptions: Sequence[str]) -> str:
    """In ASCII, so that no shell's redirection can spoil it."""
    style = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    sections = [_section(story, f"ending-{index}-") for index, story in enumerate(stories)]
    assumed = "".join(f"<li>{escape(sentence)}</li>" for sentence in assumptions)
    page = (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"<title>{escape(_title(stories[0]))}</title><style>\n{style}</style></head>\n"
        f"<body>{''.join(sections)}<footer>Simulated by kube-proxy-sim."
        f"{assumed and f' It assumed:<ul>{assumed}</ul>'}</footer></body></html>"
    )
    return page.encode("ascii", "xmlcharrefreplace").decode()


def _title(story: Story) -> str:
    return f"{story.client.kind} {story.client.name} → {story.target}"


def _section(story: Story, anchor: str) -> str:
    shown = story.worth_showing(_MAX_ENDINGS)
    hidden = len(story.endings) - len(shown)
    about = " · ".join(filter(None, [story.frontend, f"{story.mode} mode"]))
    return (
        f'<section><h1>{escape(_title(story))}</h1><p class="faint">{escape(about)}</p>\n'
        + _paragraphs(story.naming, "faint")
        + _paragraphs(story.notes, "caveat")
        + "".join(map(_aside, story.findings))
        + f"<figure>{draw(story, shown, anchor)}</figure>\n"
        + "".join(_article(each, f"{anchor}{i}", len(shown) == 1) for i, each in enumerate(shown))
        + (f"<p>{hidden} more endings are left out; the JSON has them all.</p>" if hidden else "")
        + "</section>\n"
    )


def _paragraphs(texts: Sequence[str], style: str) -> str:
    return "".join(f'<p class="{style}">{escape(text)}</p>' for text in texts)


def _aside(finding: Finding) -> str:
    about = " · ".join(filter(None, [finding.origin, finding.code]))
    return (
        f'<aside class="{finding.severity}"><p><b>{finding.severity}</b> '
        f"{escape(f'{finding.object}: {finding.advice}')}</p><small>{escape(about)}</small></aside>"
    )


def _article(ending: Ending, anchor: str, is_open: bool) -> str:
    verdict = ending.outcome.verdict
    whom = f" to {ending.server}" if verdict is Verdict.DELIVERED else ""
    caveats = [f"But {each}." for each in ending.outcome.caveats]
    ways = "".join(
        f'<p><span class="faint">{label}</span> {escape(" → ".join(map(str, visits)))}</p>'
        for label, visits in (("Request:", ending.request), ("Reply:", ending.reply))
        if visits
    )
    return (
        f'<article id="{anchor}" class="{verdict}">'
        f"<h2><b>{ending.share} {verdict}</b>{escape(whom)}</h2>"
        f"<p>{escape(ending.summary)}</p>{_paragraphs(ending.outcome.allowed_by, 'faint')}"
        f"{_paragraphs(caveats, 'caveat')}{ways}"
        f"<details{' open' if is_open else ''}><summary>Rule by rule</summary><table>"
        "<tr><th>Where</th><th>Hook</th><th>Chain</th><th>Rule or step</th><th>For</th></tr>"
        f"{''.join(_rows(ending.outcome.hops))}</table></details></article>\n"
    )


def _rows(hops: tuple[Hop, ...]) -> Iterator[str]:
    previous = ""
    for hop, behind in zip(hops, objects_behind(hops), strict=True):
        place = place_of(hop) + (" (reply)" if hop.is_reply else "")
        style = f"{hop.action}{' reply' * hop.is_reply}{' first' * (place != previous)}"
        yield (
            f'<tr class="{style}"><td>{escape(place) if place != previous else ""}</td>'
            f"<td>{hop.hook}</td><td>{escape(hop.site.chain) if hop.site else ''}</td>"
            f"<td><code>{escape(describe(hop))}</code></td>"
            f"<td>{escape(behind) if hop.site else ''}</td></tr>"
        )
        previous = place
