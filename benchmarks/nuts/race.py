"""Timing one model in one library: a fresh process for each run of each side."""

from __future__ import annotations

import pkgutil
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.common import accuracy
from benchmarks.common.arrays import Floats
from benchmarks.common.cache import cached_reference
from benchmarks.common.timing import Worker


class Library(NamedTuple):
    """A modelling library, the NUTS that its users would run, and the models raced."""

    title: str
    peer: str
    models: tuple[str, ...] = ("glm", "hierarchy", "robust")
    caches_on_disk: bool = False


LIBRARIES = {
    "pymc": Library("PyMC", "nutpie", caches_on_disk=True),
    "numpyro": Library(
        "NumPyro", "NumPyro's NUTS", ("glm", "hierarchy", "robust", "scan")
    ),
    "pyro": Library("Pyro", "Pyro's NUTS"),
}


class Run(NamedTuple):
    seconds: float
    score: accuracy.Score
    reliable: bool | None


class Side(NamedTuple):
    """The medians of one side's runs, and how many were right, and reliable."""

    seconds: float
    error: float
    right: int
    reliable: int

    @classmethod
    def of(cls, runs: Sequence[Run]) -> Side:
        return cls(
            median(run.seconds for run in runs),
            median(run.score.error for run in runs),
            sum(run.score.right for run in runs),
            sum(bool(run.reliable) for run in runs),
        )


class Row(NamedTuple):
    library: Library
    model: str
    ours: Side
    peer: Side


def reference(model: str) -> Floats:
    """Give the quantiles of a long NUTS run, made once for each version of the model."""
    sources = (Path(__file__).with_name(f) for f in ("problems.py", "with_numpyro.py"))
    return cached_reference(
        f"nuts-{model}",
        b"".join(source.read_bytes() for source in sources),
        lambda: pkgutil.resolve_name(f"{__package__}.with_numpyro:reference")(model),
    )


def race(name: str, model: str, seeds: int) -> Row:
    library, answer = LIBRARIES[name], reference(model)

    def run(side: str, seed: int) -> Run:
        with Worker() as worker:
            worker.load(f"{__package__}.with_{name}:{side}", model, seed)
            seconds, found = worker.first().seconds, worker.read()
        return Run(seconds, accuracy.judge(found.draws, answer), found.reliable)

    if library.caches_on_disk:  # Fill the cache for both, or the order would decide.
        run("ours", 0)
        run("nuts", 0)
    ours, peer = [], []
    for seed in range(seeds):
        ours.append(run("ours", seed))
        peer.append(run("nuts", seed))
    return Row(library, model, Side.of(ours), Side.of(peer))
