"""Score methods on five held-out targets, and count the honest verdicts."""

from __future__ import annotations

import argparse

import anygauss
from benchmarks.common import tables, trials
from benchmarks.common.arrays import CPU_BACKENDS, load_backend
from benchmarks.held_out.targets import TARGETS, reference


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.held_out", description=__doc__
    )
    add = parser.add_argument
    add("--methods", nargs="+", choices=trials.METHODS, default=["fit", "pathfinder"])
    add("--only", nargs="+", choices=TARGETS, default=list(TARGETS))
    add("--backend", choices=CPU_BACKENDS, default="numpy")
    add("--seeds", type=int, default=10)
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    backend = load_backend(options.backend)
    tables.print_header("target", "d", "method", *trials.COLUMNS)
    everything = []
    for name in options.only:
        case, answer = TARGETS[name](backend), reference(name)
        box = case.bounds and anygauss.constraints.interval(*case.bounds)
        target = anygauss.Target(case.log_density, batched=True, constraints=box)
        init = backend.array(case.init)
        for method in options.methods:
            runs = [
                trials.run_method(method, target, init, seed)
                for seed in range(options.seeds)
            ]
            found = [trials.judged(run, answer) for run in runs]
            tables.print_row(name, len(case.init), method, *trials.cells(found))
            everything += runs
    trials.print_failures(everything)


if __name__ == "__main__":
    main()
