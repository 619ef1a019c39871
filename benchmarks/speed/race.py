"""One comparison on one target: a fresh process for each side, taking turns."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from statistics import median

from benchmarks.common.arrays import UnavailableError
from benchmarks.common.timing import TaskError, Worker
from benchmarks.speed import comparisons
from benchmarks.speed.problems import PROBLEMS

SIDES = ("ours", "peer", "limit")
TURN_SECONDS = 0.2
SETTLE_SECONDS = 0.05  # The last side's threads spin for a while before they sleep.
ROW_SECONDS = 6.0  # No new round starts after this long.
DEFAULT_MODE_ERROR = 1e-4  # The optimisers' goal when our side is left out.


@dataclass
class Result:
    """One side's figures, or a note that says why it has none."""

    first: float | None = None
    megabytes: float | None = None
    times: list[float] = field(default_factory=list)
    errors: list[float] = field(default_factory=list)
    note: str = ""

    @property
    def later(self) -> float | None:
        return median(self.times) if self.times else None

    @property
    def error(self) -> float | None:
        return median(self.errors) if self.errors else None


@dataclass
class Row:
    comparison: str
    size: str
    peer_name: str
    ours: Result
    peer: Result
    limit: Result


def race(
    name: str, size: str, sides: Sequence[str], rounds: int, no_first: bool
) -> Row:
    """Time each side's first call, then its later calls in turns."""
    comparison = comparisons.COMPARISONS[name]
    score = getattr(PROBLEMS[size](), comparison.score)
    results = {side: Result() for side in SIDES}
    workers: dict[str, Worker] = {}
    goal = DEFAULT_MODE_ERROR

    with ExitStack() as stack:
        for side, result in results.items():
            if side not in sides or getattr(comparison, side) is None:
                continue
            worker = stack.enter_context(Worker())
            try:
                builder = f"{comparisons.__name__}:build"
                worker.load(builder, size, *getattr(comparison, side))
                first = worker.first()
                if not no_first:
                    result.first, result.megabytes = first
                if side == "ours":
                    goal = score(worker.read())
                worker.tune(goal)
                workers[side] = worker
            except UnavailableError as error:
                result.note = f"skipped: {error}"
            except TaskError as error:
                result.note = f"failed: {error}"

        deadline = time.perf_counter() + ROW_SECONDS
        for _ in range(rounds):
            for side, worker in list(workers.items()):
                time.sleep(SETTLE_SECONDS)
                try:
                    results[side].times += worker.later(TURN_SECONDS)
                    if side != "limit":
                        results[side].errors.append(score(worker.read()))
                except TaskError as error:
                    results[side].note = f"failed: {error}"
                    del workers[side]
            if time.perf_counter() > deadline:
                break
    return Row(name, size, comparison.peer_name, **results)
