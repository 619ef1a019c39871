"""nutpie on the very library that BridgeStan loads for us."""

from __future__ import annotations

import json
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common.arrays import Floats
from benchmarks.stan.records import LEAST_ESS

CHAINS = 4


class Sampled(NamedTuple):
    """One run: its unconstrained draws, and what `LEAST_ESS` would cost it."""

    draws: Floats
    cpu_seconds: float
    seconds_per_gradient: float


def sample(library: Path, data: str, low_rank: bool, seed: int) -> Sampled:
    """Run nutpie's defaults. Its warm-up counts whole, and its sampling in proportion."""
    import arviz
    import nutpie
    from nutpie.compile_stan import CompiledStanModel

    compiled: Any = CompiledStanModel(
        code="",
        library=nutpie._lib.StanLibrary(library),
        dims={},
        _coords={},
        model=None,
        data=None,
    ).with_data(**json.loads(data))
    start = time.process_time()
    trace = nutpie.sample(
        compiled,
        chains=CHAINS,
        cores=1,
        seed=seed + 1,  # nutpie takes a seed of 0 for none.
        low_rank_modified_mass_matrix=low_rank,
        store_unconstrained=True,
        progress_bar=False,
    )
    seconds = time.process_time() - start

    draws = trace.sample_stats["unconstrained_draw"].values
    dataset = arviz.convert_to_dataset(draws)
    ess = min(arviz.ess(dataset, method=kind)["x"].min() for kind in ("bulk", "tail"))
    warm_up, sampling = (
        int(np.sum(stats["n_steps"]))
        for stats in (trace.warmup_sample_stats, trace.sample_stats)
    )
    each = seconds / (warm_up + sampling)
    needed = warm_up + sampling * LEAST_ESS / float(ess)
    return Sampled(draws.reshape(-1, draws.shape[-1]), each * needed, each)
