"""A corner plot: each element's margin, and each pair's scatter."""

from __future__ import annotations

import textwrap
from typing import Any

import numpy as np

from anygauss._errors import import_extra
from anygauss._results.plot import element
from anygauss._results.summary import Floats, Summary
from anygauss._results.verdict import Concern

_SHOWN, _MOST_SHOWN = 6, 15


def figure(
    draws: dict[str, Floats],
    summary: Summary,
    concerns: tuple[Concern, ...],
    diverged: Floats,
    parameters: Any,
) -> Any:
    """Make the figure. `diverged` indexes the draws to mark."""
    pyplot = import_extra("matplotlib.pyplot", "plot")
    chosen = (
        _most_doubtful(summary, concerns)
        if parameters is None
        else _named(summary, parameters)
    )
    columns, size = [element(draws, index) for index in chosen], len(chosen)
    side = max(1.5 * size + 0.8, 4.0)
    result, grid = pyplot.subplots(
        size,
        size,
        figsize=(side, side + 0.4),
        layout="constrained",
        squeeze=False,
        sharex="col",
    )
    for (row, column), axes in np.ndenumerate(grid):
        x, y = columns[column], columns[row]
        if column > row:
            axes.remove()
        elif column == row:
            finite = x[np.isfinite(x)]
            axes.hist(
                finite,
                bins=25
                if finite.size and np.ptp(finite) > 1e-12 * np.abs(finite).max()
                else 1,
            )
            axes.set_yticks([])
        else:
            axes.plot(x, y, ".", markersize=3, markeredgewidth=0, alpha=0.4)
            axes.plot(x[diverged], y[diverged], "x", color="tab:red", markersize=4)
            axes.tick_params(labelleft=column == 0)
        axes.tick_params(labelsize="small")
    for place, index in enumerate(chosen):
        grid[-1, place].set_xlabel(summary.names[index], parse_math=False)
        if place:
            grid[place, 0].set_ylabel(summary.names[index], parse_math=False)
    title = summary.verdict + " Red crosses diverged." * bool(len(diverged))
    result.suptitle(
        textwrap.fill(title, int(12 * side)), fontsize="small", parse_math=False
    )
    return result


def _named(summary: Summary, parameters: Any) -> list[int]:
    chosen = []
    for name in [parameters] if isinstance(parameters, str) else parameters:
        if not (found := _matching(summary, name)):
            raise ValueError(
                f"parameters names {name!r}, but the draws are {list(summary.shapes)}"
            )
        chosen += found
    if not 0 < len(chosen) <= _MOST_SHOWN:
        raise ValueError(
            f"parameters names {len(chosen)} elements, and 1 to {_MOST_SHOWN} can be drawn"
        )
    return chosen


def _matching(summary: Summary, name: str) -> list[int]:
    return [
        i for i, own in enumerate(summary.names) if name in (own, own.partition("[")[0])
    ]


def _most_doubtful(summary: Summary, concerns: tuple[Concern, ...]) -> list[int]:
    """Take those that concerns name, then scalars such as a hierarchy's, then the slowest."""
    sizes = np.nan_to_num(np.minimum(summary.ess_bulk, summary.ess_tail), nan=np.inf)
    named = {name for concern in concerns for name in concern.parameters}
    blamed = np.array(
        [name in named or name.partition("[")[0] in named for name in summary.names]
    )
    indexed = np.array(["[" in name for name in summary.names])
    return sorted(
        np.lexsort((sizes, indexed, ~blamed, summary.sd == 0))[:_SHOWN].tolist()
    )
