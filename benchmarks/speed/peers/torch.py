"""Torch's own L-BFGS, with its strong Wolfe line search."""

from __future__ import annotations

import torch
import torch._dynamo  # Or the first optimiser would import it, while being timed.

from benchmarks.common.arrays import load_backend
from benchmarks.common.problems import Problem
from benchmarks.common.timing import Task
from benchmarks.speed import settings
from benchmarks.speed.stopping import optimiser_task


def map_estimate(problem: Problem) -> Task:
    log_density, init = problem.bind(load_backend("torch"))

    def optimise(tolerance: float) -> torch.Tensor:
        theta = init.clone().requires_grad_()
        optimiser = torch.optim.LBFGS(
            [theta],
            max_iter=settings.MODE_ITERATIONS,
            history_size=settings.MODE_HISTORY,
            tolerance_grad=tolerance,
            tolerance_change=1e-14,
            line_search_fn="strong_wolfe",
        )

        def closure() -> torch.Tensor:
            loss = -log_density(theta)
            (theta.grad,) = torch.autograd.grad(loss, theta)
            return loss.detach()

        optimiser.step(closure)
        return theta.detach()

    return optimiser_task(problem, optimise)
