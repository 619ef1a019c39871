"""One figure of a fit: how it got there, its weights, and its margins."""

from __future__ import annotations

import itertools
import textwrap
from typing import Any

import numpy as np

from anygauss._errors import import_extra
from anygauss._inference import advi_ascent
from anygauss._results.summary import Floats, Summary, element_names

_COLUMNS, _MOST_MARGINS = 4, 12


def figure(
    method: str,
    trace: Floats,
    log_weights: Floats,
    draws: dict[str, Floats],
    summary: Summary,
    order: Floats | None,
) -> Any:
    """Make the figure. `order` lays the draws out as chains, if any ran."""
    pyplot = import_extra("matplotlib.pyplot", "plot")
    margins = _margins(draws)
    rows = -(-len(margins) // _COLUMNS)
    result = pyplot.figure(figsize=(10, 3.8 + 1.7 * rows), layout="constrained")
    top, bottom = result.subfigures(2, 1, height_ratios=[3.2, 1.7 * rows])
    left, right = top.subplots(1, 2)
    if order is None:
        _elbos(left, method, trace)
        _tail(right, log_weights, summary.pareto_k)
    else:
        _slowest_chains(left, draws, summary, order)
        _effective_sizes(right, summary)
    for place, (name, values) in enumerate(margins, start=1):
        axes = bottom.add_subplot(rows, min(_COLUMNS, max(len(margins), 2)), place)
        finite = values[np.isfinite(values)].astype(float)
        if finite.size and np.ptp(finite) > 1e-12 * np.abs(finite).max():
            axes.hist(finite, bins=30, color="tab:blue")
        elif finite.size:
            axes.axvline(finite[0], color="tab:blue")
        axes.set_title(name, fontsize="medium", parse_math=False)
        axes.set_yticks([])
    result.suptitle(
        textwrap.fill(summary.verdict, 120), fontsize="medium", parse_math=False
    )
    return result


def _margins(draws: dict[str, Floats]) -> list[tuple[str, Floats]]:
    """Take the leaves' elements in turns, so that each leaf is seen."""
    columns = [
        zip(
            element_names({name: leaf.shape[1:]}),
            leaf.reshape(len(leaf), -1).T,
            strict=True,
        )
        for name, leaf in draws.items()
    ]
    turns = (
        (leaf, margin)
        for turn in itertools.zip_longest(*columns)
        for leaf, margin in enumerate(turn)
        if margin is not None
    )
    shown = sorted(itertools.islice(turns, _MOST_MARGINS), key=lambda pair: pair[0])
    return [margin for _, margin in shown]


def _slowest_chains(
    axes: Any, draws: dict[str, Floats], summary: Summary, order: Floats
) -> None:
    slowest = int(np.argmin(np.nan_to_num(summary.ess_bulk, nan=np.inf)))
    axes.plot(element(draws, slowest)[order].T, linewidth=0.6)
    axes.set_ylabel(summary.names[slowest], parse_math=False)
    axes.set(xlabel="draw", title="The chains of the slowest element")


def _effective_sizes(axes: Any, summary: Summary) -> None:
    axes.plot(summary.ess_bulk, ".", label="bulk")
    axes.plot(summary.ess_tail, ".", label="tail")
    axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    axes.set(
        xlabel="element", ylabel="ESS", ylim=(0, None), title="Effective sample sizes"
    )
    axes.legend(fontsize="small")


def element(draws: dict[str, Floats], index: int) -> Floats:
    """Give the draws of one element, counting through the leaves in their order."""
    for leaf in draws.values():
        columns = leaf.reshape(len(leaf), -1)
        if index < columns.shape[1]:
            break
        index -= columns.shape[1]
    return columns[:, index].astype(float)


def _elbos(axes: Any, method: str, trace: Floats) -> None:
    axes.set_ylabel("ELBO")
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    if trace.shape[1] == 1:
        axes.plot(trace[:, 0], "o")
        low, high = axes.get_ylim()
        axes.set(xlim=(-0.5, len(trace) - 0.5), ylim=(low - 0.5, high + 0.5))
        axes.set(xlabel="path", title="Each path's ELBO")
        return
    # Pathfinder's bounds leap about, and lines between them would hide the paths.
    stride, style = (advi_ascent.BLOCK, ".-") if method == "advi" else (1, ".")
    for index, bounds in enumerate(trace):
        (scored,) = np.nonzero(np.isfinite(bounds))
        axes.plot((scored + 1) * stride, bounds[scored], style, label=f"path {index}")
    finite = trace[np.isfinite(trace)]
    if finite.size:  # The first bounds can be lower by many orders.
        depth = max(3 * (finite.max() - np.quantile(finite, 0.4)), 1.0)
        axes.set_ylim(
            max(finite.max() - depth, finite.min() - 0.1), finite.max() + depth / 10
        )
    axes.set(xlabel="step", title="The ELBO along each path")
    if 1 < len(trace) <= 8:
        axes.legend(fontsize="small")


def _tail(axes: Any, log_weights: Floats, pareto_k: float) -> None:
    weights = np.sort(np.exp(log_weights - log_weights.max()))[::-1]
    relative = weights[weights > 0] / weights.mean()
    tail = relative[: max(len(weights) // 5, 1)]
    axes.loglog(np.arange(1, len(tail) + 1), tail, ".")
    axes.set_ylim(min(0.8 * tail[-1], 0.8), max(1.25 * tail[0], 2.5))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("")
    if tail[0] / tail[-1] < 300:
        axes.yaxis.get_major_locator().set_params(subs=(1, 2, 5))
    title = "Equal weights" if pareto_k == -np.inf else "The largest weights"
    axes.set(xlabel="rank", ylabel="weight / mean weight")
    axes.set_title(f"{title}: Pareto k = {pareto_k:.2f}")
