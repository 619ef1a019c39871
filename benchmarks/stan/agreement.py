"""Programs on which nutpie did not converge or finish, so that none has a reference."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

from benchmarks.common import accuracy, trials
from benchmarks.common.tables import MISSING, duration, figure, print_header, print_row
from benchmarks.stan import programs
from benchmarks.stan.density import run_from_zeros

NAMES = (
    "hmm_gaussian_simulated-hmm_gaussian",
    "pilots-pilots",
    "mcycle_splines-accel_splines",
    "soil_carbon-soil_incubation",
    "uk_drivers-state_space_stochastic_level_stochastic_seasonal",
)
# Both runs of a pair have an error, where a reference has next to none.
LARGEST_GAP = math.sqrt(2) * accuracy.LARGEST_ERROR


def largest_gap(runs: Sequence[trials.Run]) -> float | None:
    """Give the worst coordinate's distance between the two runs that differ most."""
    gaps = (
        accuracy.judge(one.draws, accuracy.quantiles(other.draws)).error
        for one, other in combinations(runs, 2)
    )
    return max(gaps, default=None)


def report(
    folder: Path, names: Sequence[str], method: str, seeds: int, budget: int
) -> None:
    print_header(
        *("program", "d", "raised", "reliable", "most rows", f"within {budget:,}"),
        *("longest time", "largest gap", "seeds agree"),
    )
    everything = []
    for name in names:
        model = programs.load(name, folder)
        runs = [
            run_from_zeros(model, method, seed, max_evaluations=budget)
            for seed in range(seeds)
        ]
        everything += runs
        finished = [run for run in runs if not run.failure]
        rows, gap = max(run.rows for run in runs), largest_gap(finished)
        print_row(
            *(name.partition("-")[2], model.param_unc_num(), seeds - len(finished)),
            f"{sum(run.reliable for run in runs)} of {seeds}",
            *(figure(rows), "yes" if rows <= budget else "no"),
            duration(max((run.seconds for run in finished), default=None)),
            figure(gap),
            MISSING if gap is None else "yes" if gap <= LARGEST_GAP else "no",
        )
    trials.print_failures(everything)
