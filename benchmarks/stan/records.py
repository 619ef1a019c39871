"""The reference quantiles and nutpie's runs, as they are recorded in a folder."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common.arrays import Floats

LEAST_ESS = 400
METRICS = ("diag", "lowrank")


class Recorded(NamedTuple):
    """One posterior. nutpie's figures are missing where it did not finish.

    Attributes:
        quantiles: The reference, in Stan's unconstrained coordinates.
        gradients, cpu_seconds: nutpie's cost for `LEAST_ESS`, with its cheaper metric.
        seconds_per_gradient, error: Of the run that took the fewer CPU seconds.
    """

    name: str
    quantiles: Floats
    gradients: float | None = None
    cpu_seconds: float | None = None
    seconds_per_gradient: float | None = None
    error: float | None = None


def _gradients(run: dict[str, Any]) -> float:
    """Count the whole warm-up, and the sampling in proportion to the ESS wanted."""
    sampling = run["gradients"] - run["warm_up"]
    return run["warm_up"] + sampling * LEAST_ESS / run["least_ess"]


def _cpu_seconds(run: dict[str, Any]) -> float:
    return run["cpu_seconds"] * _gradients(run) / run["gradients"]


def read(folder: Path) -> list[Recorded]:
    text = (folder / "stan" / "nutpie.json").read_text(encoding="utf-8")
    found = []
    for name, entry in json.loads(text).items():
        quantiles = np.load(folder / "stan" / "quantiles" / f"{name}.npy").astype(float)
        if entry["cost"] is None:
            found.append(Recorded(name, quantiles))
            continue
        runs = [entry[metric] for metric in METRICS if entry.get(metric)]
        best = min(runs, key=_cpu_seconds)
        found.append(
            Recorded(
                name,
                quantiles,
                gradients=entry["cost"],
                cpu_seconds=_cpu_seconds(best),
                seconds_per_gradient=best["cpu_seconds"] / best["gradients"],
                error=best["error"],
            )
        )
    return found
