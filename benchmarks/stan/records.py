"""The reference quantiles and nutpie's runs, as they are recorded in a folder."""

from __future__ import annotations

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.common.arrays import Floats

LEAST_ESS = 400


class Recorded(NamedTuple):
    """One posterior.

    Attributes:
        quantiles: The reference, in Stan's unconstrained coordinates.
        gradients: nutpie's cost for `LEAST_ESS`, with its cheaper metric; or `None`,
            where it did not finish.
    """

    name: str
    quantiles: Floats
    gradients: float | None


def read(folder: Path) -> list[Recorded]:
    text = (folder / "stan" / "nutpie.json").read_text(encoding="utf-8")
    quantiles = folder / "stan" / "quantiles"
    return [
        Recorded(name, np.load(quantiles / f"{name}.npy").astype(float), entry["cost"])
        for name, entry in json.loads(text).items()
    ]
