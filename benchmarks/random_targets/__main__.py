"""Run a method on random targets with known answers, and count the honest verdicts."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

import numpy as np

import anygauss
from benchmarks.common import tables, trials
from benchmarks.common.tables import duration, figure
from benchmarks.random_targets.families import FAMILIES, family_of, random_case


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.random_targets", description=__doc__
    )
    add = parser.add_argument
    add("--method", choices=trials.METHODS, default="fit")
    add("--count", type=int, default=500, help="how many seeds, over all families")
    add("--start", type=int, default=0, help="the first seed")
    add("--family", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    add("--seed", nargs="+", type=int, help="run only these, and describe each")
    return parser.parse_args()


def run(method: str, seed: int) -> trials.Trial:
    case = random_case(seed)
    name, *bounds = case.constraint
    constraint = getattr(anygauss.constraints, name)
    target = anygauss.Target(
        case.log_density,
        batched=True,
        constraints=constraint(*bounds) if bounds else constraint,
    )
    init = np.zeros(case.draws.shape[1]) if case.init is None else case.init
    try:
        return trials.run_trial(method, target, init, seed, case.draws)
    except Exception as error:
        error.add_note(f"on the random target with seed {seed}")
        raise


def print_counts(label: str, runs: Sequence[trials.Trial]) -> None:
    tables.print_row(
        *(label, len(runs), f"{trials.median_error(runs):.3f}"),
        figure(trials.median_cost(runs, "evaluations")),
        duration(trials.median_cost(runs, "seconds")),
        *trials.count_outcomes(runs),
    )


def print_details(runs: dict[int, trials.Trial]) -> None:
    tables.print_header("seed", "family", "d", "target", "outcome", "error", "k̂")
    for seed, trial in runs.items():
        case = random_case(seed)
        tables.print_row(
            *(seed, family_of(seed), case.draws.shape[1], case.details),
            trial.failure.partition("\n")[0] or trial.outcome,
            *(figure(trial.error), figure(trial.pareto_k)),
        )


def main() -> None:
    options = parse_options()
    seeds = options.seed or range(options.start, options.start + options.count)
    runs: dict[int, trials.Trial] = {}
    tables.print_header(
        "family", "targets", "median error", "evaluations", "time", *trials.OUTCOMES
    )
    for family in options.family:
        members = {s: run(options.method, s) for s in seeds if family_of(s) == family}
        if members:
            print_counts(family, list(members.values()))
        runs |= members
    if not runs:
        raise SystemExit("none of those seeds is in those families")
    print_counts("all", list(runs.values()))

    bad = ("silently wrong", "failed")
    shown = {s: t for s, t in runs.items() if options.seed or t.outcome in bad}
    if shown:
        print_details(shown)
    if flagged := [s for s, trial in runs.items() if trial.outcome == "wrong, flagged"]:
        print("\nWrong, and flagged:", *flagged)


if __name__ == "__main__":
    main()
