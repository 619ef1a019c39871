"""Time what no peer covers, and how time and memory grow with the work."""

from __future__ import annotations

import argparse
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from statistics import median
from typing import NamedTuple

from benchmarks.common import tables
from benchmarks.common.arrays import CPU_BACKENDS, UnavailableError
from benchmarks.common.tables import duration, figure, ratio
from benchmarks.common.timing import TaskError, Worker
from benchmarks.operations import tasks

PARTS = ("import", "operations", "scaling")
BUDGET_SECONDS = 0.3
# The dimension, draws and paths. The others are measured against the first.
SCALES = {
    "base": (1000, 1000, 4),
    "10 times the dimension": (10_000, 1000, 4),
    "10 times the draws": (1000, 10_000, 4),
    "10 times the paths": (1000, 1000, 40),
}
HUGE = {"100 times the dimension": (100_000, 1000, 4)}


class Timing(NamedTuple):
    first: float | None = None
    later: float | None = None
    megabytes: float | None = None


def measure(worker: Worker, builder: str, *args: object) -> Timing:
    try:
        worker.load(f"{tasks.__name__}:{builder}", *args)
        first = worker.first()
        later = median(worker.later(BUDGET_SECONDS))
    except (UnavailableError, TaskError) as error:
        print(f"{args}: {error}", file=sys.stderr)
        return Timing()
    return Timing(first.seconds, later, first.megabytes)


def import_seconds(module: str) -> float:
    timer = "from time import perf_counter as now; start = now()"
    command = [sys.executable, "-c", f"{timer}; import {module}; print(now() - start)"]
    return median(float(subprocess.check_output(command)) for _ in range(5))


def print_imports() -> None:
    rows = ([name, duration(import_seconds(name))] for name in ("numpy", "anygauss"))
    tables.print_table(["import, in a fresh process", "time"], rows)


def print_operations(backends: Sequence[str], only: str) -> None:
    """Each backend has one process, so a first call may reuse an earlier one's work."""
    columns = (f"{name}, {call}" for name in backends for call in ("first", "later"))
    tables.print_header("operation", *columns)
    with ExitStack() as stack:
        workers = {backend: stack.enter_context(Worker()) for backend in backends}
        for name in tasks.OPERATIONS:
            if only in name:
                times = [measure(w, "operation", name, b) for b, w in workers.items()]
                cells = (duration(s) for t in times for s in (t.first, t.later))
                tables.print_row(name, *cells)
    print(
        f"\nGaussians have d = {tasks.DIM} and rank {tasks.RANK}, and take"
        f" {tasks.ROWS} rows. Constraints take about {tasks.DIM} values there and back."
    )


def print_scaling(backends: Sequence[str], only: str, huge: bool) -> None:
    tables.print_header(
        *("method", "backend", "case", "d", "draws", "paths"),
        *("first", "later", "over base", "peak MB", "over base"),
    )
    for method in (name for name in ("pathfinder", "fit") if only in name):
        scales = SCALES | HUGE if huge and method == "fit" else SCALES
        for backend in backends:
            base = None
            for label, scale in scales.items():
                with Worker() as worker:
                    timing = measure(worker, "scaled", method, backend, *scale)
                base = base or timing
                tables.print_row(
                    *(method, backend, label, *scale),
                    *(duration(timing.first), duration(timing.later)),
                    figure(ratio(timing.later, base.later)),
                    figure(timing.megabytes),
                    figure(ratio(timing.megabytes, base.megabytes)),
                )


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.operations", description=__doc__
    )
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--backends", nargs="+", choices=CPU_BACKENDS, default=CPU_BACKENDS)
    add("--only", default="", help="only the rows whose names contain this")
    add("--huge", action="store_true", help="also fit at d = 100,000: several GB")
    options = parser.parse_args()
    if "import" in options.parts:
        print_imports()
    if "operations" in options.parts:
        print_operations(options.backends, options.only)
    if "scaling" in options.parts:
        print_scaling(options.backends, options.only, options.huge)
    print(f"\n{tables.hardware()}")


if __name__ == "__main__":
    main()
