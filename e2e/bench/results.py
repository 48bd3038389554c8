"""The benchmark's samples, kept as JSON, and their summary."""

import os
import platform
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

import msgspec
from msgspec import Struct

_FILE = "results.json"

# By measure.
Samples: TypeAlias = defaultdict[str, list[float]]


class Measure(Struct):
    samples: list[float]
    median: float
    least: float
    most: float
    # The run was stopped at the cap, so the true figure is higher.
    is_bound: bool = False

    @classmethod
    def of(cls, samples: list[float], is_bound: bool = False) -> "Measure":
        samples = [_rounded(each) for each in samples]
        median = _rounded(statistics.median(samples))
        return cls(samples, median, min(samples), max(samples), is_bound)

    def __str__(self) -> str:
        if self.is_bound:
            return f"> {self.median:g}"
        spread = f" ({self.least:g} to {self.most:g})" if len(self.samples) > 1 else ""
        return f"{self.median:g}{spread}"


class Comparison(Struct, kw_only=True):
    mode: str
    load: str
    services: int
    endpoints: int
    machine: str
    # By program, then by measure.
    measures: dict[str, dict[str, Measure]]
    # Upstream's median over ours.
    ratios: dict[str, float] = {}

    def __post_init__(self) -> None:
        ours, upstream = (self.measures.get(program, {}) for program in ("ours", "upstream"))
        self.ratios = {
            name: _rounded(upstream[name].median / measure.median)
            for name, measure in ours.items()
            if name in upstream and measure.median
        }

    def lines(self) -> Iterator[str]:
        yield f"\n{self.mode}, {self.load}: {self.endpoints} endpoints"
        others = [program for program in self.measures if program != "ours"]
        headings = (f"{each:26}{'/'.join(_ratio_of(each)):15}" for each in others)
        yield f"{'':28}{'ours':26}{''.join(headings)}".rstrip()
        for name in dict.fromkeys(name for found in self.measures.values() for name in found):
            cells = (f"{self._cell(each, name)}{self._ratio(each, name):15}" for each in others)
            yield f"{name:28}{self._cell('ours', name)}{''.join(cells)}".rstrip()

    def outdates(self, other: "Comparison") -> bool:
        """A run on another machine, or beside another contender, still has something to tell."""
        is_alike = (self.mode, self.load, self.machine) == (other.mode, other.load, other.machine)
        return is_alike and other.measures.keys() <= self.measures.keys()

    def _cell(self, program: str, name: str) -> str:
        return f"{self.measures.get(program, {}).get(name, '')!s:26}"

    def _ratio(self, program: str, name: str) -> str:
        top, bottom = (self.measures.get(each, {}).get(name) for each in _ratio_of(program))
        if not (top and bottom and bottom.median):
            return ""
        forms = {(False, False): "{:g}", (True, False): "> {:g}", (False, True): "< {:g}"}
        form = forms.get((top.is_bound, bottom.is_bound), "unknown")
        return form.format(_rounded(top.median / bottom.median))


def _ratio_of(program: str) -> tuple[str, str]:
    return (program, "ours") if program == "upstream" else ("ours", program)


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    kernel = ".".join(platform.release().split(".")[:2])
    processor = model[1] if model else platform.machine()
    return (
        f"{os.cpu_count()} cores of {processor}, Linux {kernel}, Python {platform.python_version()}"
    )


def read(folder: Path) -> list[Comparison]:
    path = folder / _FILE
    return msgspec.json.decode(path.read_bytes(), type=list[Comparison]) if path.exists() else []


def save(folder: Path, comparison: Comparison) -> None:
    """Add it to the folder's results, in place of the runs that it outdates."""
    kept = [each for each in read(folder) if not comparison.outdates(each)]
    comparisons = sorted([*kept, comparison], key=lambda c: (c.mode, c.machine, c.endpoints))
    lines = b",\n".join(map(msgspec.json.encode, comparisons))
    (folder / _FILE).write_bytes(b"[\n%b\n]\n" % lines)


def _rounded(number: float) -> float:
    return float(f"{number:.3g}")
