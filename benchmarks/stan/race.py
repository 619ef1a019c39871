"""CPU seconds of `fit(*from_stan(model))`, beside nutpie's on the same library."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np

import anygauss as ag
from anygauss.interop._stan_rows import StanRows
from benchmarks.common import accuracy, tables
from benchmarks.common.arrays import Floats
from benchmarks.common.tables import duration, figure, ratio
from benchmarks.stan import programs, with_nutpie
from benchmarks.stan.records import LEAST_ESS, Recorded

TIMED_ROWS = 300


class Timed(NamedTuple):
    cpu_seconds: float
    density_seconds: float
    rows: int
    error: float
    solved: bool


def unconstrained(model: Any, draws: Mapping[str, Floats]) -> Floats:
    """Take named draws to the reference's coordinates. Stan's `a.2.1` is `a[1, 0]`."""
    columns = []
    for element in model.param_names():
        name, *index = element.split(".")
        columns.append(draws[name][:, *(int(i) - 1 for i in index)])
    return np.array([model.param_unconstrain(row) for row in np.column_stack(columns)])


def seconds_per_row(function: Callable[..., Any], points: Floats) -> float:
    """Time the model as the adapter calls it, on one thread."""
    rows = np.ascontiguousarray(points[:TIMED_ROWS])
    start = time.process_time()
    function(rows, jacobian=True)
    return (time.process_time() - start) / len(rows)


def run(model: Any, posterior: Recorded, seed: int) -> Timed:
    start = time.process_time()
    adapted = ag.interop.from_stan(model)
    result = ag.fit(*adapted, min_ess=LEAST_ESS, rng=seed, progress=False)
    seconds = time.process_time() - start
    draws, counts = unconstrained(model, result.draws), result.evaluations
    # A clock around each call would slow the fit, so the density is timed afterwards.
    each_value = seconds_per_row(StanRows(model).values, draws)
    each_gradient = seconds_per_row(StanRows(model).values_and_gradients, draws)
    density = counts.gradient * each_gradient + counts.density * each_value
    score = accuracy.judge(draws, posterior.quantiles)
    solved = score.right and bool(result.reliable)
    return Timed(seconds, density, counts.rows, score.error, solved)


def run_nutpie(posterior: Recorded, folder: Path, seed: int) -> with_nutpie.Sampled:
    """Give the cheaper of nutpie's runs with its diagonal and its low-rank metric."""
    name = posterior.name
    inputs = programs.library(name, folder), programs.data(name, folder)
    runs = [with_nutpie.sample(*inputs, low_rank, seed) for low_rank in (False, True)]
    return min(runs, key=lambda each: each.cpu_seconds)


def report(folder: Path, recorded: Sequence[Recorded], seeds: int) -> None:
    warnings.simplefilter("ignore", ag.UnreliableWarning)
    chosen = [each for each in recorded if each.gradients]  # nutpie finishes these.
    # Neither side is timed while it loads its modules.
    run(programs.load(chosen[0].name, folder), chosen[0], seed=0)
    run_nutpie(chosen[0], folder, seed=0)
    tables.print_header(
        *("program", "right and reliable", "our CPU time", "nutpie's"),
        *("nutpie's / ours", "density's share of ours", "ours per row", "nutpie's"),
        *("our worst error", "nutpie's"),
    )
    gains = []
    for posterior in chosen:
        model = programs.load(posterior.name, folder)
        runs = [run(model, posterior, seed) for seed in range(seeds)]
        peers = [run_nutpie(posterior, folder, seed) for seed in range(seeds)]
        ours, theirs = (median(x.cpu_seconds for x in side) for side in (runs, peers))
        solved = sum(each.solved for each in runs)
        gain = ratio(theirs, ours) if solved > seeds / 2 else None
        gains += [gain] if gain else []
        errors = (accuracy.judge(x.draws, posterior.quantiles).error for x in peers)
        tables.print_row(
            *(posterior.name.partition("-")[2], f"{solved} of {seeds}"),
            *(duration(ours), duration(theirs), figure(gain)),
            f"{median(each.density_seconds / each.cpu_seconds for each in runs):.0%}",
            duration(median(each.cpu_seconds / each.rows for each in runs)),
            duration(median(each.seconds_per_gradient for each in peers)),
            *(figure(median(each.error for each in runs)), figure(median(errors))),
        )
    print(
        f"\nnutpie's time over ours is {figure(tables.mean_ratio(gains))} in the"
        f" geometric mean, over the {len(gains)} of {len(chosen)} that we solve."
        f"\nnutpie's is its default run of {with_nutpie.CHAINS} chains, with the sampling"
        f" scaled to a least ESS of {LEAST_ESS}; its error is the whole run's. Neither"
        " side pays for compiling."
    )
    tables.print_machine("bridgestan", "nutpie")
