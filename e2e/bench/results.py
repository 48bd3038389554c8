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
        yield f"{'':26}{'ours':28}{'upstream':28}ratio"
        ours, upstream = (self.measures.get(program, {}) for program in ("ours", "upstream"))
        for name in ours | upstream:
            ratio = self._describe_ratio(name) if name in self.ratios else ""
            yield f"{name:26}{ours.get(name, '')!s:28}{upstream.get(name, '')!s:28}{ratio}"

    def _describe_ratio(self, name: str) -> str:
        capped = self.measures["ours"][name].is_bound, self.measures["upstream"][name].is_bound
        forms = {(False, False): "{:g}", (False, True): "> {:g}", (True, False): "< {:g}"}
        return forms.get(capped, "unknown").format(self.ratios[name])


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
    """Add it to the folder's results, in place of an earlier run of its mode and load."""
    by_case = {(each.mode, each.load): each for each in [*read(folder), comparison]}
    comparisons = sorted(by_case.values(), key=lambda each: (each.mode, each.endpoints))
    lines = b",\n".join(map(msgspec.json.encode, comparisons))
    (folder / _FILE).write_bytes(b"[\n%b\n]\n" % lines)


def _rounded(number: float) -> float:
    return float(f"{number:.3g}")
