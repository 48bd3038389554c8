"""A trace for a terminal: short by default, or rule by rule."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from rich.console import Console
from rich.text import Text

from proxy.net import format_address
from simulator.check.finding import Severity
from simulator.inputs.wording import printable
from simulator.model.outcome import ASSUMES, Hop, Verdict
from simulator.views.story import Ending, Story, describe, place_of

VERDICT_STYLES = {
    Verdict.DELIVERED: "bold green",
    Verdict.REJECTED: "bold yellow",
    Verdict.DROPPED: "bold red",
    Verdict.UNREACHABLE: "bold red",
    Verdict.UNKNOWN: "bold magenta",
}
_SEVERITY_STYLES = {Severity.ERROR: "red", Severity.WARNING: "yellow", Severity.NOTE: ""}
_MAX_ENDINGS = 20
_INDENT = " " * 8


def show(stories: Iterable[Story], every_rule: bool = False) -> None:
    texts = [Text("\n").join(_lines(story, every_rule)) for story in stories]
    emit(Text("\n\n\n").join(texts))


def emit(text: Text) -> None:
    """In colour on a terminal. Elsewhere rich is bypassed: it would exit on a broken pipe."""
    console = Console()
    if console.is_terminal:
        console.print(text, soft_wrap=True)
    else:
        print(text.plain)


def styled(*pieces: str | tuple[str, str]) -> Text:
    """Pieces are text, or text and its style. None is read as markup or can steer the terminal."""
    pairs = [(piece, "") if isinstance(piece, str) else piece for piece in pieces]
    return Text.assemble(*((printable(text), style) for text, style in pairs))


def _lines(story: Story, every_rule: bool) -> Iterator[Text]:
    address = format_address(story.header.source)
    source = f", {address}" if story.client.node else ", outside the cluster"
    yield styled(("from ", "dim"), (str(story.client), "bold"), source)
    for step in story.naming:
        yield styled(("name ", "dim"), step)
    frontend = f", {story.frontend}" if story.frontend else ""
    yield styled(("to   ", "dim"), (story.target, "bold"), frontend, (f" ({story.mode})", "dim"))
    shown = story.endings if every_rule else story.worth_showing(_MAX_ENDINGS)
    shared = _shared_guesses(shown)
    for ending in shown:
        yield Text()
        yield from _ending_lines(ending, every_rule, shared)
    if shared:
        yield Text()
        yield from (
            styled((line, "yellow")) for line in _listed("each ending assumes that:", shared)
        )
    if hidden := len(story.endings) - len(shown):
        yield Text()
        yield styled((f"and {hidden} more; --verbose and --output json show them all", "dim"))
    for finding in story.findings:
        yield Text()
        yield styled((str(finding), _SEVERITY_STYLES[finding.severity]))
        if finding.remedy:
            yield styled(_INDENT, finding.remedy)
    for note in story.notes:
        yield Text()
        yield styled(("note: ", "yellow"), note)


def _shared_guesses(endings: list[Ending]) -> list[str]:
    first, *others = (ending.outcome.caveats for ending in endings)
    guesses = (each for each in first if each.startswith(ASSUMES))
    return [each for each in guesses if others and all(each in other for other in others)]


def _ending_lines(ending: Ending, every_rule: bool, shared: list[str]) -> Iterator[Text]:
    verdict = ending.outcome.verdict
    is_delivered = verdict is Verdict.DELIVERED
    whom = f" to {ending.server}" if is_delivered else f": {ending.reason}"
    yield styled(f"{ending.share:>6}  ", (verdict.value, VERDICT_STYLES[verdict]), whom)
    if is_delivered:
        yield styled(_INDENT, ending.summary)
    for permission in ending.outcome.allowed_by:
        yield styled(_INDENT, permission)
    for line in _caveat_lines([each for each in ending.outcome.caveats if each not in shared]):
        yield styled(_INDENT, (line, "yellow"))
    if every_rule:
        yield from _hop_lines(ending.outcome.hops)
        return
    for label, visits in (("request ", ending.request), ("reply   ", ending.reply)):
        if visits:
            yield styled(_INDENT, (label, "dim"), " → ".join(map(str, visits)))


def _caveat_lines(caveats: list[str]) -> list[str]:
    guesses = [each for each in caveats if each.startswith(ASSUMES)]
    if len(guesses) < 2:
        return [f"but {each}" for each in caveats]
    others = [f"but {each}" for each in caveats if each not in guesses]
    return [*others, *_listed(f"but {ASSUMES.rstrip()}:", guesses)]


def _listed(heading: str, guesses: list[str]) -> list[str]:
    return [heading, *(f"  - {each.removeprefix(ASSUMES)}" for each in guesses)]


def _hop_lines(hops: tuple[Hop, ...]) -> Iterator[Text]:
    for (is_reply, place), there in groupby(hops, lambda hop: (hop.is_reply, place_of(hop))):
        yield styled(_INDENT, (place, "bold"), (" (reply)" if is_reply else "", "dim"))
        chain = None
        for hop in there:
            hook = (f"{_INDENT}  {hop.hook:<12}", "dim")
            if site := hop.site:
                if chain != (hop.hook, site.table, site.chain):
                    chain = hop.hook, site.table, site.chain
                    yield styled(hook, (site.chain, "cyan"), (f" in {site.table}", "dim"))
                notes = " ".join(filter(None, [site.subject, site.origin]))
                yield styled(f"{_INDENT}{'':<16}", site.rule, (notes and f"  # {notes}", "dim"))
            else:
                yield styled(hook, (describe(hop), "bold" if hop.hook else ""))
