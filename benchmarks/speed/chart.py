"""A chart of how many times faster than each peer we are."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullLocator

from benchmarks.common.tables import figure, ratio
from benchmarks.speed.race import Row

FASTER, SLOWER, INK = "#2a6fb0", "#c8553d", "#333333"
PANELS = {"later": "Later calls", "first": "First call"}


def draw(rows: Sequence[Row], path: Path) -> None:
    """Save bars from parity on a log scale; the path's suffix sets the format."""
    rows = [row for row in rows if row.ours.later and row.peer.later]
    if not rows:
        raise SystemExit("no chart: no row has both our time and the peer's")
    canvas = Figure(figsize=(10, 1.1 + 0.24 * len(rows)), layout="constrained")
    calls = [call for call in PANELS if getattr(rows[0].ours, call)]
    (panels,) = canvas.subplots(1, len(calls), sharey=True, squeeze=False)
    for axes, call in zip(panels, calls, strict=True):
        gains = [ratio(getattr(r.peer, call), getattr(r.ours, call)) for r in rows]
        bars = axes.barh(
            range(len(rows)),
            [gain - 1 for gain in gains],
            height=0.65,
            left=1,
            color=[FASTER if gain >= 1 else SLOWER for gain in gains],
        )
        axes.bar_label(bars, [figure(g) for g in gains], padding=3, fontsize=8)
        axes.axvline(1, color=INK, linewidth=0.8)
        axes.set(title=PANELS[call], xscale="log", xlabel="peer's time / ours")
        axes.set_xlim(min(1, *gains) / 2, max(2, *gains) * 2)
        axes.xaxis.set_major_locator(
            LogLocator(subs=(1, 3) if max(gains) < 300 else (1,))
        )
        axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.tick_params(axis="y", length=0)
    labels = [f"{row.comparison}, {row.size} ({row.peer_name})" for row in rows]
    panels[0].set_yticks(range(len(rows)), labels, fontsize=9)
    panels[0].set_ylim(len(rows) - 0.5, -0.5)
    canvas.savefig(path, dpi=150)
