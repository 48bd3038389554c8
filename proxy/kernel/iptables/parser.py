"""Reads what iptables-save prints, also as people paste it."""

import re
from collections.abc import Iterator

from msgspec import Struct

from proxy.kernel.iptables.api import BUILT_IN_CHAINS, Table
from proxy.kernel.iptables.extensions import Clause, read_matches, read_target
from proxy.kernel.iptables.rules import Match, Rule, Target, Verdict
from proxy.kernel.iptables.words import split

# iptables-restore itself reads no more than this.
MAX_LINE_LENGTH = 10240

_CLAUSE_STARTS = frozenset({"-s", "-d", "-i", "-o", "-p", "-f", "-m", "-j", "-g", "-c"})
# What follows one of these is free text, even if it looks like an option.
_TEXT_OPTIONS = frozenset({"--comment", "--log-prefix", "--nflog-prefix", "--string"})
_COUNTERS = re.compile(r"\[\d+:\d+\]\s*")


class ParseError(ValueError):
    def __init__(self, line: int, reason: str) -> None:
        super().__init__(f"line {line}: {reason}")
        self.line = line


class Dump(Struct):
    tables: dict[str, Table] = {}
    # The line that each rule stood on, by table and chain.
    lines: dict[tuple[str, str], list[int]] = {}


def parse_save(text: str) -> Dump:
    """Read one family's tables. Prompts and warnings between them are passed over."""
    dump = Dump()
    table: _TableReader | None = None
    number = 0
    for number, raw_line in enumerate(text.removesuffix("\n").split("\n"), start=1):
        line = raw_line.strip()
        if not line or line[0] == "#":
            continue
        try:
            if table is None:
                table = _open_table(line, dump)
            elif line == "COMMIT":
                table.close()
                table = None
            else:
                table.read(line, number)
        except ValueError as error:
            raise ParseError(number, str(error)) from None
    if table is not None:
        raise ParseError(number, f"the dump is truncated: table {table.name} has no COMMIT")
    return dump


def parse_rule(line: str) -> tuple[str, Rule]:
    """Read an `-A CHAIN ...` line, or raise ValueError."""
    if len(line) > MAX_LINE_LENGTH:
        raise ValueError(f"a rule may be no longer than {MAX_LINE_LENGTH} characters")
    words = split(line)
    if len(words) < 2 or words[0] != "-A":
        raise ValueError(f"expected a chain, a rule or COMMIT, not {line[:40]!r}")
    matches: list[Match] = []
    target: Target | None = None
    for clause in _clauses(words[2:]):
        if clause[0] in ("-j", "-g"):
            target = read_target(clause)
        elif clause[0] != "-c":
            matches += read_matches(clause)
    return words[1], Rule(tuple(matches), target)


def _clauses(words: list[str]) -> Iterator[Clause]:
    start = 0
    for index in [i for i, word in enumerate(words) if word in _CLAUSE_STARTS and i]:
        if words[index - 1] in _TEXT_OPTIONS:
            continue
        is_negated = words[index - 1] == "!" and words[index - 2] not in _TEXT_OPTIONS
        if (end := index - is_negated) > start:
            yield tuple(words[start:end])
            start = end
    if words:
        yield tuple(words[start:])


def _open_table(line: str, dump: Dump) -> "_TableReader | None":
    if line.startswith((":", "-A ", "COMMIT")) or _COUNTERS.match(line):
        raise ValueError("the dump is truncated: no line such as *nat names this table")
    if line[0] != "*":
        return None
    if line[1:] not in BUILT_IN_CHAINS:
        raise ValueError(f"iptables has no table {line[1:40]!r}")
    if line[1:] in dump.tables:
        raise ValueError(f"table {line[1:]} appears twice")
    return _TableReader(line[1:], dump)


class _TableReader:
    def __init__(self, name: str, dump: Dump) -> None:
        self.name = name
        self._dump = dump
        self._table = Table.empty(name)
        self._rules: dict[str, list[Rule]] = {chain: [] for chain in self._table.chains}

    def read(self, line: str, number: int) -> None:
        if line[0] == "*":
            raise ValueError(f"the dump is truncated: table {self.name} has no COMMIT")
        if line[0] == ":":
            self._declare(line[1:].split())
            return
        chain, rule = parse_rule(_COUNTERS.sub("", line, count=1) if line[0] == "[" else line)
        if chain not in self._rules:
            raise ValueError(f"table {self.name} declares no chain {chain[:40]!r}")
        self._rules[chain].append(rule)
        self._dump.lines.setdefault((self.name, chain), []).append(number)

    def close(self) -> None:
        self._table.chains = {chain: tuple(rules) for chain, rules in self._rules.items()}
        self._dump.tables[self.name] = self._table

    def _declare(self, words: list[str]) -> None:
        if len(words) < 2 or words[1] not in ("-", "ACCEPT", "DROP"):
            raise ValueError("a chain is declared as :NAME POLICY, with ACCEPT, DROP or -")
        name, policy = words[:2]
        self._rules.setdefault(name, [])
        if name in self._table.policies and policy != "-":
            self._table.policies[name] = Verdict(policy)
