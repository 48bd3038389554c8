"""Draws the comparisons of one mode."""

import re
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from e2e.bench.results import Comparison, Measure

_PANELS = {
    "start_s": "Start to all Services answering (s)",
    "churn_cpu_cores": "CPU under 100 changes a second (cores)",
    "replace_endpoint_ms": "API write to packet on the new endpoint (ms)",
    "net_replace_endpoint_ms": "API reply to packet on the new endpoint (ms)",
    "memory_mb": "Peak memory, with child processes (MB)",
    "kernel_memory_mb": "Kernel memory of the rules (MB)",
    "first_packet_p50_us": "First packet, median (µs)",
    "first_packet_p99_us": "First packet, 99th percentile (µs)",
}
_PROGRAMS = {
    "upstream": ("kube-proxy 1.34.3", "#9aa3ad", -1),
    "floor": ("the floor", "#d29922", 1),
    "ours": ("kube-proxy-py", "#1f6feb", 0),
}
_BAR_HEIGHT = 0.28


def draw(comparisons: list[Comparison], mode: str, path: Path) -> None:
    figure = Figure(figsize=(12, 17), layout="constrained")
    figure.suptitle(
        f"{mode} mode, by Services x endpoints. Shorter is better; the scales are logarithmic."
    )
    panels = list(figure.subplots(4, 2).flat)
    for axes, (name, title) in zip(panels, _PANELS.items(), strict=True):
        rows = [c for c in comparisons if c.mode == mode and _measure(c, "ours", name)]
        if rows:
            _draw_panel(axes, rows, name)
        else:
            axes.set_visible(False)
        axes.set_title(title, loc="left", fontsize=11)
    bars = {each.get_label(): each for axes in panels for each in axes.containers}
    labels = [label for label, _, _ in _PROGRAMS.values() if label in bars]
    handles = [bars[label] for label in labels]
    figure.legend(handles, labels, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=90)


def _draw_panel(axes: Any, rows: list[Comparison], name: str) -> None:
    by_program = {program: _by_place(rows, program, name) for program in _PROGRAMS}
    measures = [each for found in by_program.values() for each in found.values()]
    # First, since matplotlib can't scale an axis to one bar with no spread.
    axes.set_xscale("log")
    axes.set_xlim(min(m.median for m in measures) / 3, max(m.most for m in measures) * 3)
    for program, found in by_program.items():
        if found:
            _draw_bars(axes, program, found)
    axes.set_yticks(range(len(rows)), [f"{row.load}, {_maker(row.machine)}" for row in rows])
    axes.invert_yaxis()
    axes.tick_params(axis="x", which="minor", labelbottom=False)
    axes.spines[["top", "right"]].set_visible(False)


def _by_place(rows: list[Comparison], program: str, name: str) -> dict[int, Measure]:
    return {
        place: measure
        for place, row in enumerate(rows)
        if (measure := _measure(row, program, name))
    }


def _measure(row: Comparison, program: str, name: str) -> Measure | None:
    """None too for a zero, which a logarithmic scale can't show."""
    measure = row.measures.get(program, {}).get(name)
    return measure if measure and measure.median else None


def _maker(machine: str) -> str:
    """Enough of a machine's description to tell its rows from another's."""
    return " ".join(re.sub(r"\(\w+\)|,.*", "", machine).split()[3:5])


def _draw_bars(axes: Any, program: str, by_place: dict[int, Measure]) -> None:
    label, colour, shift = _PROGRAMS[program]
    places, measures = [place + shift * _BAR_HEIGHT for place in by_place], by_place.values()
    spread = [[m.median - m.least for m in measures], [m.most - m.median for m in measures]]
    bars = axes.barh(
        places, [m.median for m in measures], _BAR_HEIGHT, xerr=spread, color=colour, label=label
    )
    texts = [f"{'> ' * each.is_bound}{each.median:g}" for each in measures]
    axes.bar_label(bars, texts, padding=3, fontsize=8)
