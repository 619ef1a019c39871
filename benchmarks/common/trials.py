"""One run of a method on a target with a known answer, and whether it was honest."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any, NamedTuple

import anygauss as ag
from benchmarks.common.accuracy import NO_ANSWER, Score, judge
from benchmarks.common.arrays import Array, Floats, to_numpy
from benchmarks.common.tables import duration, figure

METHODS = ("fit", "pathfinder", "advi", "laplace")
OUTCOMES = ("right", "false alarm", "wrong, flagged", "silently wrong", "raised")
COLUMNS = ("worst error", "rows", "time", *OUTCOMES)


class Run(NamedTuple):
    """A method's answer and its cost, or the exception that it raised."""

    draws: Floats | None
    reliable: bool = False
    rows: float = math.nan
    seconds: float = math.nan
    failure: str = ""


class Trial(NamedTuple):
    run: Run
    score: Score

    @property
    def outcome(self) -> str:
        if self.run.failure:
            return "raised"
        if self.score.right:
            return "right" if self.run.reliable else "false alarm"
        return "silently wrong" if self.run.reliable else "wrong, flagged"


def run_method(method: str, target: Any, init: Array, seed: int, **options: Any) -> Run:
    start = time.perf_counter()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ag.UnreliableWarning)
            warnings.simplefilter("ignore", ag.ConvergenceWarning)
            call = getattr(ag, method)
            result = call(target, init, rng=seed, progress=False, **options)
    except Exception as error:  # On a valid target, any exception is a result.
        return Run(None, failure=f"{type(error).__name__}: {error}".splitlines()[0])
    draws, seconds = to_numpy(result.draws), time.perf_counter() - start
    return Run(draws, bool(result.reliable), int(result.evaluations.rows), seconds)


def judged(
    run: Run, reference: Floats, report: Callable[[Floats], Floats] = lambda x: x
) -> Trial:
    """Score a run; `report` maps its draws to the reference's columns."""
    return Trial(run, NO_ANSWER if run.failure else judge(report(run.draws), reference))


def median_rows(trials: Sequence[Trial]) -> float | None:
    return _median([trial.run.rows for trial in trials if not trial.run.failure])


def count(trials: Sequence[Trial], outcome: str) -> int:
    return sum(trial.outcome == outcome for trial in trials)


def cells(trials: Sequence[Trial]) -> list[object]:
    """Give the medians and the counts that `COLUMNS` names."""
    seconds = [trial.run.seconds for trial in trials if not trial.run.failure]
    return [
        figure(median(trial.score.error for trial in trials)),
        figure(median_rows(trials)),
        duration(_median(seconds)),
        *(count(trials, outcome) for outcome in OUTCOMES),
    ]


def print_failures(runs: Sequence[Run]) -> None:
    for failure in sorted({run.failure for run in runs} - {""}):
        print(f"\nRaised: {failure}")


def _median(values: Sequence[float]) -> float | None:
    return median(values) if values else None
