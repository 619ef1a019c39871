"""Run a method on random targets with known answers, and count the honest verdicts."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import anygauss as ag
from benchmarks.common import accuracy, tables, trials
from benchmarks.common.tables import figure
from benchmarks.random_targets import families
from benchmarks.random_targets.families import FAMILIES, Case, family_of

EXACT = "exact"  # In a method's place: the judge's own rate of mistakes.
DIMENSION_BANDS = (range(1, 11), range(11, 51), range(51, 10**6))


class Record(NamedTuple):
    seed: int
    dim: int
    details: str
    trial: trials.Trial


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.random_targets", description=__doc__
    )
    add = parser.add_argument
    add("--method", choices=[*trials.METHODS, EXACT], default="fit")
    add("--count", type=int, default=240, help="how many seeds, over all families")
    add("--start", type=int, default=0, help="the first seed")
    add("--family", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    add("--seed", nargs="+", type=int, help="run only these, and describe each")
    add("--max-dim", type=int, default=families.MAX_DIM)
    add("--differences", action="store_true", help="give the method no gradient")
    return parser.parse_args()


def target_of(case: Case, differences: bool) -> ag.Target:
    name, *bounds = case.constraint
    constraint = getattr(ag.constraints, name)
    return ag.Target(
        case.log_density,
        value_and_grad=None
        if differences
        else lambda x: (case.log_density(x), case.gradient(x)),
        batched=True,
        constraints=constraint(*bounds) if bounds else constraint,
    )


def run(seed: int, options: argparse.Namespace) -> Record:
    case = families.random_case(seed, options.max_dim)
    spare, draws = np.split(case.draws, [1000])
    dim = draws.shape[1]
    if options.method == EXACT:
        answer = trials.Run(spare, reliable=True)
    else:
        target = target_of(case, options.differences)
        init = np.zeros(dim) if case.init is None else case.init
        answer = trials.run_method(options.method, target, init, seed)
    trial = trials.judged(answer, accuracy.quantiles(draws))
    return Record(
        seed, dim, case.details, trial._replace(run=answer._replace(draws=None))
    )


def print_counts(label: str, records: Sequence[Record]) -> None:
    tables.print_row(label, len(records), *trials.cells([r.trial for r in records]))


def print_rate(label: str, outcome: str, records: Sequence[Record]) -> None:
    if records:
        found = trials.count([record.trial for record in records], outcome)
        print(f"- {label}: {found} of {len(records)} ({found / len(records):.1%})")


def print_rates(records: Sequence[Record]) -> None:
    """Give mixtures apart: no verdict can know of a mode that nothing came near."""
    mixtures = [r for r in records if family_of(r.seed) == "mixture"]
    others = [r for r in records if family_of(r.seed) != "mixture"]
    print()
    print_rate("False alarms", "false alarm", records)
    print_rate("Silently wrong, with one mode", "silently wrong", others)
    print_rate("Silently wrong mixtures", "silently wrong", mixtures)
    for band in DIMENSION_BANDS:
        if inside := [record for record in mixtures if record.dim in band]:
            label = f"Of those with d = {band.start} to {max(r.dim for r in inside)}"
            print_rate(label, "silently wrong", inside)


def print_details(records: Sequence[Record]) -> None:
    tables.print_header(
        "seed", "family", "d", "target", "outcome", "worst error", "tails", "rows"
    )
    for record in records:
        answer, score = record.trial.run, record.trial.score
        tables.print_row(
            *(record.seed, family_of(record.seed), record.dim, record.details),
            *(answer.failure or record.trial.outcome, figure(score.error)),
            *("right" if score.tails_right else "wrong", figure(answer.rows)),
        )


def main() -> None:
    options = parse_options()
    seeds = options.seed or range(options.start, options.start + options.count)
    records: list[Record] = []
    tables.print_header("family", "targets", *trials.COLUMNS)
    for family in options.family:
        if members := [run(s, options) for s in seeds if family_of(s) == family]:
            print_counts(family, members)
            records += members
    if not records:
        raise SystemExit("none of those seeds is in those families")
    print_counts("all", records)
    print_rates(records)
    if shown := [r for r in records if options.seed or r.trial.outcome != "right"]:
        print_details(shown)


if __name__ == "__main__":
    main()
