"""Compare `fit`'s real errors, over seeds, with the standard errors that it reports.

Each figure is the root mean square of error / standard error, which is 1 if the standard
error is honest. Over n seeds one coordinate's figure has an sd of about 1 / √(2n).
"""

from __future__ import annotations

import argparse
import warnings
from statistics import median

import numpy as np
from numpy.typing import ArrayLike

import anygauss as ag
from benchmarks.calibration.targets import TARGETS, Case
from benchmarks.common.arrays import Floats
from benchmarks.common.tables import MISSING, figure, print_header, print_row

COLUMNS = (
    *("d", "reliable", "rows", "means", "worst mean"),
    *("evidence", "its error", "seeds with a finite se"),
)


def rms(values: ArrayLike, axis: int | None = None) -> Floats:
    return np.sqrt(np.mean(np.square(values), axis=axis))


def calibrate(case: Case, seeds: int) -> list[object]:
    """Give the cells that `COLUMNS` names. Unreliable fits count as the others do."""
    target = ag.Target(
        lambda x: case.value_and_grad(x)[0],
        value_and_grad=case.value_and_grad,
        batched=True,
    )
    init = np.zeros(len(case.mean))
    fits = [ag.fit(target, init, rng=seed, progress=False) for seed in range(seeds)]
    summaries = [fit.summary() for fit in fits]
    ratios = [(s.mean - case.mean) / s.mcse_mean for s in summaries]
    errors = np.array([float(fit.log_evidence) - case.log_evidence for fit in fits])
    standard_errors = np.array([float(fit.log_evidence_se) for fit in fits])
    # An infinite standard error claims nothing, and would only flatter the figure.
    finite = np.isfinite(standard_errors)
    return [
        *(len(init), f"{sum(bool(fit.reliable) for fit in fits)} of {seeds}"),
        figure(median(int(fit.evaluations.rows) for fit in fits)),
        *(figure(rms(ratios)), figure(rms(ratios, axis=0).max())),
        figure(rms((errors / standard_errors)[finite])) if finite.any() else MISSING,
        *(figure(rms(errors)), finite.sum()),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.calibration", description=__doc__
    )
    parser.add_argument("--only", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--seeds", type=int, default=30)
    options = parser.parse_args()
    warnings.simplefilter("ignore", ag.UnreliableWarning)
    print_header("target", *COLUMNS)
    for name in options.only:
        print_row(name, *calibrate(TARGETS[name](), options.seeds))


if __name__ == "__main__":
    main()
