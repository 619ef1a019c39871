"""Run a method on posteriordb's Stan programs, beside nutpie.

`score` judges accuracy, verdicts and gradients. `agreement` runs five programs that have
no reference. `race` runs nutpie too, and compares CPU seconds.
benchmarks/README.md describes the folder.
"""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from benchmarks.common.trials import METHODS
from benchmarks.stan import agreement, race, records, score

MODES = ("score", "agreement", "race")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.stan", description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="holds posteriordb/ and stan/")
    add("--mode", nargs="+", choices=MODES, default=["score", "agreement"])
    add("--only", nargs="+", default=[""], help="parts of the posteriors' names")
    add("--method", choices=METHODS, default="fit", help="race always runs fit")
    add("--seeds", type=int, default=3)
    add("--budget", type=int, default=10**6, help="agreement's max_evaluations")
    options = parser.parse_args()
    if "STAN_PREFIX" not in os.environ:
        parser.error("set STAN_PREFIX to the conda environment that holds CmdStan")
    if not (options.folder / "stan" / "nutpie.json").exists():
        parser.error(f"{options.folder} has no stan/nutpie.json")
    return options


def main() -> None:
    options = parse_options()
    folder, method, seeds = options.folder, options.method, options.seeds

    def wanted(name: str) -> bool:
        return any(part in name for part in options.only)

    recorded = [each for each in records.read(folder) if wanted(each.name)]
    unrecorded = list(filter(wanted, agreement.NAMES))
    if not recorded and not unrecorded:
        raise SystemExit("no posterior has such a name")
    if recorded and "score" in options.mode:
        score.report(folder, recorded, method, seeds)
    if unrecorded and "agreement" in options.mode:
        agreement.report(folder, unrecorded, method, seeds, options.budget)
    if recorded and "race" in options.mode:
        race.report(folder, recorded, seeds)


if __name__ == "__main__":
    main()
