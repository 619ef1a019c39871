"""The race as a chart: a panel for each library, and a pair of bars for each model."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.nuts.race import Row

OURS, PEER = "#1f66b0", "#b4b4b4"
TITLES = {
    "glm": "Logistic regression",
    "hierarchy": "Centred hierarchy",
    "robust": "Robust regression",
    "scan": "ARMA, with scan",
}


def _panel(axes: Axes, rows: Sequence[Row]) -> None:
    library, places = rows[0].library, np.arange(len(rows))
    for name, sides, offset, colour in (
        ("anygauss", [row.ours for row in rows], -0.2, OURS),
        (library.peer, [row.peer for row in rows], 0.2, PEER),
    ):
        seconds = [side.seconds for side in sides]
        bars = axes.barh(places + offset, seconds, 0.38, color=colour, label=name)
        labels = [f"{side.seconds:.3g} s, error {side.error:.2f}" for side in sides]
        axes.bar_label(bars, labels, padding=4, fontsize=8)
    longest = max(side.seconds for row in rows for side in (row.ours, row.peer))
    axes.set(xlim=(0, 1.3 * longest), xticks=[], ylim=(len(rows) - 0.5, -0.5))
    axes.set_yticks(places, [TITLES[row.model] for row in rows], fontsize=9)
    axes.set_title(f"{library.title} models", loc="left", fontsize=10, weight="bold")
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.legend(
        loc="lower left", bbox_to_anchor=(0.4, 0.97), ncols=2, frameon=False, fontsize=9
    )


def draw(rows: Sequence[Row], path: Path) -> None:
    """Save the chart; the path's suffix sets the format."""
    groups = [list(group) for _, group in groupby(rows, attrgetter("library"))]
    height = 0.7 + 0.4 * (len(rows) + len(groups))
    canvas = Figure(figsize=(8, height), layout="constrained")
    heights = [len(group) for group in groups]
    panels = canvas.subplots(len(groups), squeeze=False, height_ratios=heights)
    for axes, group in zip(panels.flat, groups, strict=True):
        _panel(axes, group)
    canvas.suptitle("Seconds to 1000 draws in a fresh process, compiling included")
    canvas.supxlabel(
        "The error is the worst parameter's, in sds. Each panel has its own scale.",
        fontsize=8,
    )
    canvas.savefig(path, dpi=150)
