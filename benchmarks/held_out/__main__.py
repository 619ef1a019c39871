"""Score methods on five held-out targets, and count the honest verdicts."""

from __future__ import annotations

import argparse

import anygauss
from benchmarks.common import tables, trials
from benchmarks.common.arrays import CPU_BACKENDS, load_backend
from benchmarks.common.tables import duration, figure
from benchmarks.held_out.targets import TARGETS, reference


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.held_out", description=__doc__
    )
    add = parser.add_argument
    add("--methods", nargs="+", choices=trials.METHODS, default=["fit", "pathfinder"])
    add("--only", nargs="+", choices=TARGETS, default=list(TARGETS))
    add("--backend", choices=CPU_BACKENDS, default="numpy")
    add("--seeds", type=int, default=20)
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    backend = load_backend(options.backend)
    tables.print_header(
        "target", "d", "method", "error", "evaluations", "time", *trials.OUTCOMES
    )
    for name in options.only:
        case, answer = TARGETS[name](backend), reference(name)
        box = case.bounds and anygauss.constraints.interval(*case.bounds)
        target = anygauss.Target(case.log_density, batched=True, constraints=box)
        init = backend.array(case.init)
        for method in options.methods:
            runs = [
                trials.run_trial(method, target, init, seed, answer)
                for seed in range(options.seeds)
            ]
            tables.print_row(
                *(name, len(case.init), method, f"{trials.median_error(runs):.3f}"),
                figure(trials.median_cost(runs, "evaluations")),
                duration(trials.median_cost(runs, "seconds")),
                *trials.count_outcomes(runs),
            )


if __name__ == "__main__":
    main()
