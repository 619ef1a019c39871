"""One race on one target: a fresh process for each side, taking turns."""

from __future__ import annotations

import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from statistics import median

from benchmarks.common.arrays import UnavailableError
from benchmarks.common.timing import TaskError, Worker
from benchmarks.speed import races

TURN_SECONDS = 0.2
SETTLE_SECONDS = 0.05  # The last side's threads spin for a while before they sleep.
ROW_SECONDS = 4.0  # No new round starts after this long.


@dataclass
class Result:
    """One side's figures, or a note that says why it has none."""

    megabytes: float | None = None
    times: list[float] = field(default_factory=list)
    errors: list[float] = field(default_factory=list)
    note: str = ""

    @property
    def seconds(self) -> float | None:
        return median(self.times) if self.times else None

    @property
    def error(self) -> float | None:
        return median(self.errors) if self.errors else None


def run(race: races.Race, target: str, rounds: int) -> tuple[Result, Result]:
    """Give our result and the peer's."""
    score = getattr(races.TARGETS[target](), race.score)
    ours, peer = Result(), Result()
    with ExitStack() as stack:
        ready: list[tuple[Worker, Result]] = []
        our_error = 0.0
        for side, result in ((race.ours, ours), (race.peer, peer)):
            if side is None:
                continue
            worker = stack.enter_context(Worker())
            try:
                worker.load(f"{races.__name__}:build", target, *side)
                first = worker.first()
                error = score(worker.read())
                our_error = error if result is ours else our_error
                worker.tune(our_error)
            except (UnavailableError, TaskError) as failure:
                result.note = str(failure)
                continue
            result.megabytes = first.megabytes
            if race.first_call:
                result.times, result.errors = [first.seconds], [error]
            else:
                ready.append((worker, result))

        deadline = time.perf_counter() + ROW_SECONDS
        for _ in range(rounds):
            for worker, result in ready:
                time.sleep(SETTLE_SECONDS)
                try:
                    result.times += worker.later(TURN_SECONDS)
                    result.errors.append(score(worker.read()))
                except TaskError as failure:
                    result.note = str(failure)
            if time.perf_counter() > deadline:
                break
    return ours, peer
