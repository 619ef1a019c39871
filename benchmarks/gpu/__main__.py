"""Race `fit` on CuPy, Torch CUDA and JAX against NumPyro's NUTS, on one GPU.

Each side of each job has its own process and time limit, and prints as it ends.
"""

from __future__ import annotations

import argparse
import os
import time
from contextlib import suppress

from benchmarks.common import tables
from benchmarks.common.arrays import UnavailableError
from benchmarks.common.tables import MISSING, duration, figure
from benchmarks.common.timing import TaskError, Worker
from benchmarks.gpu.problems import PROBLEMS, Problem

SIDES = ("nuts", "jax", "torch-cuda", "cupy")
ON_A_CPU = {"nuts": "nuts", "jax": "jax", "torch-cuda": "torch", "cupy": "numpy"}
COLUMNS = ("first call", "second call", "worst error", "reliable", "rows", "device")
TERMS = """
NUTS is one chain of 500 + 1000 for each data set, under one jax.jit; ours are plain
calls. CuPy is given a gradient. No side pays for imports or for uploading the data."""


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    add = parser.add_argument
    add("--jobs", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    add("--sides", nargs="+", choices=SIDES, default=SIDES)
    add("--limit", type=float, default=45, help="seconds for each process, in all")
    add(
        "--scale",
        type=float,
        default=1,
        help="multiplies the rows, groups or data sets",
    )
    add("--dtype", choices=["float64", "float32"], default="float64")
    add("--cpu", action="store_true", help="try it without a GPU, with NumPy for CuPy")
    return parser.parse_args()


def measure(
    job: str, problem: Problem, side: str, options: argparse.Namespace
) -> list[str]:
    """Give the cells that `COLUMNS` names. A second call runs only if there is time."""
    deadline, second = time.monotonic() + options.limit, None
    with Worker(options.limit) as worker:
        settings = options.scale, options.dtype, not options.cpu
        worker.load("benchmarks.gpu.sides:build", job, side, *settings)
        first, answer = worker.first().seconds, worker.read()
        if deadline - time.monotonic() > first / 2:
            with suppress(TaskError):  # The first call's figures are worth keeping.
                (second,) = worker.later(0)
    return [
        *(duration(first), duration(second), figure(problem.error(answer.draws))),
        MISSING if answer.reliable is None else f"{answer.reliable:.1%}",
        *(figure(answer.rows), answer.device),
    ]


def main() -> None:
    options = parse_options()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    if options.cpu:
        os.environ["JAX_PLATFORMS"] = "cpu"
    sides = [ON_A_CPU[side] if options.cpu else side for side in options.sides]
    tables.print_header("job", "side", *COLUMNS)
    failed = False
    for job in options.jobs:
        problem = PROBLEMS[job](options.scale)
        for side in sides:
            try:
                cells = measure(job, problem, side, options)
            except (UnavailableError, TaskError) as error:
                cells, failed = [str(error), *[MISSING] * (len(COLUMNS) - 1)], True
            tables.print_row(job, side, *cells)
    print(TERMS, f"All is {options.dtype}, at {options.scale:g} of full size.")
    tables.print_machine("jax", "numpyro", "torch", "cupy-cuda12x", "cupy-cuda13x")
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
