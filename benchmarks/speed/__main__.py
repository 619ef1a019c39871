"""Time each method beside its fastest peer, on the same density and settings."""

from __future__ import annotations

import argparse
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common.cache import cache_folder
from benchmarks.speed import report
from benchmarks.speed.comparisons import COMPARISONS
from benchmarks.speed.problems import PROBLEMS
from benchmarks.speed.race import SIDES, Row, race


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=COMPARISONS, default=list(COMPARISONS))
    add("--sizes", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    add("--sides", nargs="+", choices=SIDES, default=SIDES)
    add("--rounds", type=int, default=5, help="the most turns that a side takes")
    add("--no-first", action="store_true", help="time only later calls, for speed")
    add("--recompile", action="store_true", help="build and time Stan's programs anew")
    add("--json", type=Path, help="save the results here")
    add("--load", type=Path, help="report saved results, and time nothing")
    add("--chart", type=Path, help="draw the ratios to this .svg or .png")
    return parser.parse_args()


def measure(options: argparse.Namespace, record: report.Record) -> Iterator[Row]:
    """Add the chosen rows to the record, saving each so that a long run can stop."""
    if options.recompile:
        shutil.rmtree(cache_folder("stan"))
    # Where first calls count, every worker must compile for itself.
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = str(options.no_first)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(cache_folder("jax"))
    for name in options.only:
        for size in COMPARISONS[name].sizes:
            if size in options.sizes:
                row = race(name, size, options.sides, options.rounds, options.no_first)
                record.rows.append(row)
                if options.json:
                    record.save(options.json)
                yield row


def main() -> None:
    options = parse_options()
    if options.load:
        record = report.Record.load(options.load)
        report.print_later_calls(record.rows)
    else:
        record = report.Record(report.machine(), [])
        report.print_later_calls(measure(options, record))
    if not options.no_first:
        report.print_first_calls(record.rows)
    report.print_means(record.rows)
    report.print_notes(record)
    if options.chart:
        from benchmarks.speed import chart

        chart.draw(record.rows, options.chart)


if __name__ == "__main__":
    main()
