"""Pyro's SVI, with a lean guide, no validation and an ELBO that is traced once."""

from __future__ import annotations

import pyro
import torch
import torch._dynamo  # Or the first optimiser would import it, while being timed.
from pyro.distributions import Normal
from pyro.infer import SVI, JitTrace_ELBO
from pyro.optim import ClippedAdam

from benchmarks.common.arrays import load_backend
from benchmarks.common.problems import Problem
from benchmarks.common.timing import Task
from benchmarks.speed import settings


def advi(problem: Problem) -> Task:
    log_density, init = problem.bind(load_backend("torch"))
    steps = settings.TORCH_ADVI_STEPS
    pyro.enable_validation(False)
    elbo = JitTrace_ELBO(max_plate_nesting=0, ignore_jit_warnings=True)
    flat = Normal(init, 1.0).to_event(1).mask(False)
    starts = {"mean": init, "log_scale": torch.full_like(init, 0.1).log()}
    decay = (settings.LAST_RATE / settings.FIRST_RATE) ** (1 / steps)

    def model() -> None:
        pyro.factor("density", log_density(pyro.sample("theta", flat)))

    def gaussian() -> Normal:
        return Normal(pyro.param("mean"), pyro.param("log_scale").exp())

    def guide() -> None:
        pyro.sample("theta", gaussian().to_event(1))

    def run(seed: int) -> torch.Tensor:
        pyro.set_rng_seed(seed)
        for name, start in starts.items():
            # Reset in place, so that the traced ELBO stays valid.
            pyro.param(name, start.clone()).data.copy_(start)
        optimiser = ClippedAdam({"lr": settings.FIRST_RATE, "lrd": decay})
        svi = SVI(model, guide, optimiser, elbo)
        for _ in range(steps):
            svi.step()
        return gaussian().sample((settings.DRAWS,))

    return Task(run)
