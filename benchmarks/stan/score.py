"""Accuracy, verdicts and gradients on the programs that have a reference."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from benchmarks.common import trials
from benchmarks.common.tables import figure, mean_ratio, print_header, print_row, ratio
from benchmarks.stan import programs
from benchmarks.stan.density import run_from_zeros
from benchmarks.stan.records import Recorded


def report(folder: Path, chosen: Sequence[Recorded], method: str, seeds: int) -> None:
    print_header("program", "d", *trials.COLUMNS, "nutpie's rows", "nutpie's / ours")
    everything, savings = [], []
    for posterior in chosen:
        model = programs.load(posterior.name, folder)
        found = [
            trials.judged(run_from_zeros(model, method, seed), posterior.quantiles)
            for seed in range(seeds)
        ]
        everything += found
        saving = None
        if trials.count(found, "right") > seeds / 2:  # Only an answer has a cost.
            saving = ratio(posterior.gradients, trials.median_rows(found))
            savings.append(saving)
        print_row(
            *(posterior.name.partition("-")[2], model.param_unc_num()),
            *(*trials.cells(found), figure(posterior.gradients), figure(saving)),
        )
    print_row("all", "", *trials.cells(everything), "", figure(mean_ratio(savings)))
    print(
        f"\nSolved, meaning right and reliable in most runs: {len(savings)} of"
        f" {len(chosen)}. The last ratio is a geometric mean over those."
    )
    trials.print_failures([trial.run for trial in everything])
