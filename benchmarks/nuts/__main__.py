"""Race `fit` against NUTS in fresh processes, from the end of the imports to 1000 draws."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from benchmarks.common import tables
from benchmarks.common.arrays import UnavailableError
from benchmarks.common.tables import duration, figure
from benchmarks.common.timing import TaskError
from benchmarks.nuts.problems import PROBLEMS, WARM_UP
from benchmarks.nuts.race import LIBRARIES, race

TERMS = f"""
NUTS runs one chain: nutpie with its default warm-up, the others with {WARM_UP} steps.
Both sides use the library's default dtype. PyTensor's disk cache is warm for both;
JAX's is off. Errors are the worst parameter's, against a long run of NUTS."""


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.nuts", description=__doc__)
    add = parser.add_argument
    add("--libraries", nargs="+", choices=LIBRARIES, default=list(LIBRARIES))
    add("--models", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    add("--seeds", type=int, default=1, help="runs of each side; medians are shown")
    add("--chart", type=Path, help="draw the times to this .png or .svg")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    tables.print_header(
        *("library", "model", "peer", "ours", "peer's", "peer / ours"),
        *("our error", "peer's", "ours right", "ours reliable", "peer right"),
    )
    rows, failures = [], []
    for name in options.libraries:
        for model in (m for m in LIBRARIES[name].models if m in options.models):
            try:
                row = race(name, model, options.seeds)
            except (UnavailableError, TaskError) as error:
                failures.append(f"{name}, {model}: {error}")
                continue
            ours, peer = row.ours, row.peer
            counts = ours.right, ours.reliable, peer.right
            tables.print_row(
                *(row.library.title, model, row.library.peer),
                *(duration(ours.seconds), duration(peer.seconds)),
                *map(figure, (peer.seconds / ours.seconds, ours.error, peer.error)),
                *(f"{count} of {options.seeds}" for count in counts),
            )
            rows.append(row)
    print(TERMS)
    tables.print_machine("pymc", "nutpie", "jax", "numpyro", "torch", "pyro-ppl")
    if options.chart and rows:
        from benchmarks.nuts import chart

        chart.draw(rows, options.chart)
    if failures:
        raise SystemExit("\n".join(["These did not run:", *failures]))


if __name__ == "__main__":
    main()
