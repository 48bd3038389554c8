"""Gathers the lines of iptables' tables, as it saves or lists them, in iptables-save's spelling."""

import re
from collections.abc import Callable, Iterator

from msgspec import Struct

from proxy.kernel.iptables.api import BUILT_IN_CHAINS, FILTER, NAT
from proxy.net import Family
from simulator.dumps.iptables_options import in_saved_order
from simulator.dumps.iptables_rows import ROW, as_options
from simulator.dumps.lines import Lines
from simulator.inputs.wording import Assumptions

_COMMAND = re.compile(r"-P (\S+) (ACCEPT|DROP)( -c .*)?$|-N (\S+)$")
_CHAIN = re.compile(r"Chain (\S+) \((?:policy (ACCEPT|DROP)|\d+ references)")
_COLUMNS = re.compile(r"(num +)?(pkts +bytes +)?target +prot +opt ")
LISTING_START = f"{_COMMAND.pattern}|{_CHAIN.pattern}"

_SAVED = re.compile(r"[:*#]|-A |\[\d|COMMIT$")
_FENCE = re.compile(r"(```|~~~)\w*$")
_ELISION = re.compile(r"[\[(<]?(\.{3,}|…|snip)")
_WORDS = re.compile(r"[^\W\d]\S*( \S+)+|[^\W\d]+:")
_OPTION = re.compile(r'(^| )--?[a-z]|"$|\*/')
_BASE_CHAINS = set().union(*BUILT_IN_CHAINS.values())
_TRANSLATES = re.compile(r"-j (DNAT|SNAT|MASQUERADE|REDIRECT|KUBE-MARK-MASQ|KUBE-SVC-|KUBE-SEP-)")


class Block(Struct):
    """The lines of one table."""

    # Each line's number in its file, and its text in iptables-save's spelling.
    lines: list[tuple[int, str]] = []
    family: Family | None = None
    shows_interfaces: bool = True

    def table(self) -> str | None:
        """By what it holds. None if that could be any table's."""
        texts = [text for _, text in self.lines]
        bases = {text[1:].partition(" ")[0] for text in texts if text[0] == ":"} & _BASE_CHAINS
        if any(map(_TRANSLATES.search, texts)):
            return NAT
        fitting = (name for name, chains in BUILT_IN_CHAINS.items() if bases <= set(chains))
        by_size = sorted(fitting, key=lambda name: (name != FILTER, len(BUILT_IN_CHAINS[name])))
        return by_size[0] if bases else None


class Gatherer:
    """Each method starts at the line last taken. Prose and fences may stand between the rules."""

    def __init__(self, notes: Assumptions, gaps: Assumptions) -> None:
        self._notes = notes
        self._gaps = gaps

    def saved(self, lines: Lines) -> Block:
        block = Block([(lines.number, lines.texts[lines.number - 1])])
        for line in lines if block.lines[0][1].startswith("*") else ():
            if _SAVED.match(line) or not _is_aside(line):
                block.lines.append((lines.number, line))
            else:
                self._pass_over(line, lines)
            if line == "COMMIT" or line.startswith("*"):
                break
        return block

    def listed(self, lines: Lines) -> Block:
        """The output of `iptables -S` or `iptables -L`, which has no last line."""
        block, first = Block(), lines.texts[lines.number - 1]
        lines.number -= 1
        if _COMMAND.match(first):
            for line in self._stretch(lines, _is_command):
                found = _COMMAND.match(line)
                declared = found and f":{found[1] or found[4]} {found[2] or '-'}"
                block.lines.append((lines.number, declared or line))
        else:
            self._read_rows(block, lines)
        return block

    def _read_rows(self, block: Block, lines: Lines) -> None:
        chain, columns = "", list[str]()
        for line in self._stretch(lines, _is_row):
            if found := _CHAIN.match(line):
                chain = found[1]
                block.lines.append((lines.number, f":{chain} {found[2] or '-'}"))
            elif _COLUMNS.match(line):
                columns = line.split()
                block.shows_interfaces &= "in" in columns
            elif not columns:
                raise lines.truncated("no line above names this row's columns")
            else:
                block.family = Family.IPV6 if " ::/0" in line else block.family
                try:
                    rule = in_saved_order(f"-A {chain} {as_options(line, columns)}")
                except ValueError as error:
                    raise lines.malformed(str(error)) from None
                block.lines.append((lines.number, rule))

    def _stretch(self, lines: Lines, belongs: Callable[[str], bool]) -> Iterator[str]:
        """Up to the last line that belongs. Each table starts with its built-in chains."""
        asides: list[int] = []
        bases: set[str] = set()
        has_others, end = False, lines.number
        for line in lines:
            if belongs(line):
                found = _COMMAND.match(line) or _CHAIN.match(line)
                if found and found[2] and (has_others or found[1] in bases):
                    break
                bases.update([found[1]] if found and found[2] else ())
                has_others |= bool(found and not found[2]) or line.startswith("-A")
                end = lines.number
                for lines.number in asides:
                    self._pass_over(lines.texts[lines.number - 1], lines)
                asides, lines.number = [], end
                yield line
            elif _is_aside(line) or line.startswith("# Warning"):
                asides.append(lines.number)
            elif lines.number == end + 1 and _may_continue(line):
                raise lines.error("this seems to be the rest of the rule above; join the two lines")
            else:
                break
        lines.number = end

    def _pass_over(self, line: str, lines: Lines) -> None:
        if _ELISION.match(line):
            self._gaps.add("No rule that matters was left out at", lines.origin)
        elif not _FENCE.match(line) and not line.startswith("#"):
            self._notes.add("Passed over lines that are no program's dump", lines.origin)


def _is_command(line: str) -> bool:
    return bool(_COMMAND.match(line)) or (line.startswith("-A ") and not line.startswith("-A -"))


def _is_row(line: str) -> bool:
    return bool(_CHAIN.match(line) or _COLUMNS.match(line) or ROW.match(line))


def _is_aside(line: str) -> bool:
    """What could be the rest of a rule that a terminal has wrapped is not."""
    is_prose = _WORDS.fullmatch(line) and not _OPTION.search(line)
    return bool(_FENCE.match(line) or _ELISION.match(line) or is_prose)


def _may_continue(line: str) -> bool:
    is_prompt = re.search(r"[$#%>]( |$)|tables", line)
    return not is_prompt and bool(_OPTION.search(line) or re.fullmatch(r"[\w.:/-]+", line))
