"""Count the calls of a black-box likelihood: draws against emcee, evidence against dynesty."""

from __future__ import annotations

import argparse
from collections.abc import Mapping, Sequence
from statistics import median

import numpy as np

from benchmarks.black_box import samplers
from benchmarks.black_box.curves import CURVES
from benchmarks.black_box.samplers import STOPS, WALKERS, Run
from benchmarks.common.tables import figure, print_header, print_row

Fits = Mapping[str, Sequence[Run]]

LARGEST_NESTED = 5  # In 9 dimensions each run of dynesty takes minutes.


def against_emcee(fits: Fits) -> None:
    print_header(
        *("curve", "d", "reliable", "our calls", "our error"),
        *("emcee's calls", "its error", "emcee's / ours"),
    )
    for name, runs in fits.items():
        problem, seeds = CURVES[name], len(runs)
        calls, goal = median(r.calls for r in runs), median(r.error for r in runs)
        by_seed = [samplers.emcee_errors(problem, seed) for seed in range(seeds)]
        # Sorted so that they fall with the length, or one lucky stop would decide.
        errors = np.sort(np.median(by_seed, axis=0).min(axis=1))[::-1]
        reached = np.flatnonzero(errors <= goal)
        stop, over = (reached[0], "") if len(reached) else (-1, "over ")
        theirs = WALKERS * STOPS[stop]
        print_row(
            *(name, problem.dim, f"{sum(r.reliable for r in runs)} of {seeds}"),
            *(figure(calls), figure(goal), over + figure(theirs), figure(errors[stop])),
            over + figure(theirs / calls),
        )
    print(
        f"\nMedians over seeds. emcee's {WALKERS} walkers start around our start. Its"
        " length and burn-in are chosen knowing the answer, as the least that reach our"
        " error."
    )


def against_dynesty(fits: Fits) -> None:
    print_header(
        *("curve", "d", "our calls", "our log evidence's error"),
        *("dynesty's calls", "its error", "dynesty's / ours"),
    )
    for name, runs in fits.items():
        if CURVES[name].dim > LARGEST_NESTED:
            continue
        theirs = [samplers.nested(CURVES[name], seed) for seed in range(len(runs))]
        calls = [median(run.calls for run in side) for side in (runs, theirs)]
        errors = [
            np.sqrt(np.mean([run.evidence_error**2 for run in side]))
            for side in (runs, theirs)
        ]
        print_row(
            *(name, CURVES[name].dim, figure(calls[0]), figure(errors[0])),
            *(figure(calls[1]), figure(errors[1]), figure(calls[1] / calls[0])),
        )
    print(
        "\nBoth run at their defaults, and errors are root mean squares over seeds."
        " dynesty searches the whole prior, where we are given a start."
    )


PEERS = {"emcee": against_emcee, "dynesty": against_dynesty}


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.black_box", description=__doc__
    )
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--only", nargs="+", choices=CURVES, default=list(CURVES))
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    fits = {
        name: [samplers.ours(CURVES[name], seed) for seed in range(options.seeds)]
        for name in options.only
    }
    for peer in options.peers:
        PEERS[peer](fits)


if __name__ == "__main__":
    main()
