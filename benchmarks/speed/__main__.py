"""Time each method beside its fastest peer, on the same density and settings."""

from __future__ import annotations

import argparse
import os

from benchmarks.common import tables
from benchmarks.common.tables import duration, figure, ratio
from benchmarks.speed import turns
from benchmarks.speed.races import RACES, TARGETS

PEERS = "scipy torch jax blackjax optax numpyro pyro-ppl pymc-extras"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=RACES, default=list(RACES))
    add("--targets", nargs="+", choices=TARGETS, default=list(TARGETS))
    add("--rounds", type=int, default=5, help="the most turns that a side takes")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # Each side compiles anew.
    tables.print_header(
        *("race", "target", "peer", "call", "ours", "peer's", "peer / ours"),
        *("our error", "peer's", "our MB", "peer's"),
    )
    notes = []
    for name in options.only:
        race = RACES[name]
        targets = [target for target in race.targets if target in options.targets]
        notes += [f"{name}: {race.terms}"] if targets else []
        for target in targets:
            ours, peer = turns.run(race, target, options.rounds)
            tables.print_row(
                *(
                    name,
                    target,
                    race.peer_name,
                    "first" if race.first_call else "later",
                ),
                *(duration(ours.seconds), duration(peer.seconds)),
                figure(ratio(peer.seconds, ours.seconds)),
                *(figure(ours.error), figure(peer.error)),
                *(figure(ours.megabytes), figure(peer.megabytes)),
            )
            for side, result in (("ours", ours), (race.peer_name, peer)):
                if result.note:
                    notes.append(f"{name}, {target}: {side} failed: {result.note}")
    print("", *(f"- {note}" for note in notes), sep="\n")
    tables.print_machine(*PEERS.split())


if __name__ == "__main__":
    main()
