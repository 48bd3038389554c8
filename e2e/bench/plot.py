"""Draws the comparisons of one mode."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from e2e.bench.results import Comparison, Measure

_PANELS = {
    "start_s": "Start to all Services answering (s)",
    "replace_endpoint_ms": "API write to packet on the new endpoint (ms)",
    "memory_mb": "Peak memory, with child processes (MB)",
    "churn_cpu_cores": "CPU under 100 changes a second (cores)",
    "first_packet_p50_us": "First packet, median (µs)",
    "first_packet_p99_us": "First packet, 99th percentile (µs)",
}
_PROGRAMS = {
    "upstream": ("kube-proxy 1.34.3", "#9aa3ad", -0.2),
    "ours": ("kube-proxy-py", "#1f6feb", 0.2),
}


def draw(comparisons: list[Comparison], mode: str, path: Path) -> None:
    figure = Figure(figsize=(11, 10), layout="constrained")
    figure.suptitle(
        f"{mode} mode, by Services x endpoints. Shorter is better; the scales are logarithmic."
    )
    panels = list(figure.subplots(3, 2).flat)
    for axes, (name, title) in zip(panels, _PANELS.items(), strict=True):
        rows = [c for c in comparisons if c.mode == mode and name in c.measures.get("ours", ())]
        if rows:
            _draw_panel(axes, rows, name)
        else:
            axes.set_visible(False)
        axes.set_title(title, loc="left", fontsize=11)
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    figure.savefig(path, dpi=90)


def _draw_panel(axes: Any, rows: list[Comparison], name: str) -> None:
    drawn: list[Measure] = []
    for program, (label, colour, shift) in _PROGRAMS.items():
        found = {
            place + shift: measure
            for place, row in enumerate(rows)
            if (measure := row.measures.get(program, {}).get(name))
        }
        if not found:
            continue
        drawn += found.values()
        medians = [each.median for each in found.values()]
        spread = [
            [m.median - m.least for m in found.values()],
            [m.most - m.median for m in found.values()],
        ]
        bars = axes.barh(
            list(found), medians, 0.4, xerr=spread, color=colour, label=label, log=True
        )
        texts = [f"{'> ' * each.is_bound}{each.median:g}" for each in found.values()]
        axes.bar_label(bars, texts, padding=3, fontsize=9)
    axes.set_yticks(range(len(rows)), [row.load for row in rows])
    axes.invert_yaxis()
    axes.set_xlim(min(m.median for m in drawn) / 3, max(m.most for m in drawn) * 3)
    axes.spines[["top", "right"]].set_visible(False)
