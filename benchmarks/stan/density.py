"""A Stan model as a plain target in its unconstrained coordinates."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

import anygauss as ag
from benchmarks.common import trials
from benchmarks.common.arrays import Floats


def run_from_zeros(model: Any, method: str, seed: int, **options: Any) -> trials.Run:
    """Run a method, and check the rows that it reports against those that Stan saw."""
    seen = 0

    def evaluate(x: Floats, gradients: Floats | None = None) -> Floats:
        nonlocal seen
        seen += len(x)
        values = np.full(len(x), -np.inf)
        for i, row in enumerate(np.ascontiguousarray(x)):
            with suppress(RuntimeError):  # Stan rejects a point by raising.
                if gradients is None:
                    values[i] = model.log_density(row)
                else:
                    values[i], _ = model.log_density_gradient(row, out=gradients[i])
        return values

    def value_and_grad(x: Floats) -> tuple[Floats, Floats]:
        gradients = np.zeros(x.shape)
        return evaluate(x, gradients), gradients

    target = ag.Target(evaluate, value_and_grad=value_and_grad, batched=True)
    init = np.zeros(model.param_unc_num())
    run = trials.run_method(method, target, init, seed, **options)
    if not run.failure and run.rows != seen:
        print(f"Miscounted: {run.rows} rows reported, and {seen} evaluated.")
    return run._replace(rows=seen)
