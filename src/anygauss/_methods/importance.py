"""`importance`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from anygauss import _limits
from anygauss._arguments import count
from anygauss._backend.protocol import Array
from anygauss._density.problem import Problem
from anygauss._density.target import Target
from anygauss._distributions.factored import Factored
from anygauss._distributions.gaussian import Gaussian
from anygauss._distributions.smoothing import read_log_weights
from anygauss._inference.proposals import Mixture, propose
from anygauss._methods.launch import Launch
from anygauss._positions.layout import type_name
from anygauss._results.reporter import Reporter
from anygauss._results.weighted import Weighted


def importance(
    target: Target | Callable[..., Any],
    gaussian: Gaussian,
    n: int,
    *,
    rng: Any = None,
    mixture: bool = False,
) -> Weighted:
    """Draw from a Gaussian over the unconstrained position, and weigh for the target.

    Args:
        gaussian: One, or a stack, whose i-th draws rows `i·n` to `i·n + n − 1`.
        n: The draws of each Gaussian.
        rng: An int, or the backend's generator or key. `None` is fresh entropy.
        mixture: Whether to weigh by the stack's equal mixture, and not each draw by
            its own Gaussian.

    Returns:
        The constrained draws, with their raw log ratios.

    Raises:
        NoApproximationError: If no draw has positive density.
    """
    if not isinstance(gaussian, Gaussian):
        raise TypeError(f"gaussian must be a Gaussian, got {type_name(gaussian)}")
    n, launch = count("n", n), Launch(target, gaussian, "gaussian")
    _limits.require_rows("n", n * launch.rows, gaussian.dim)
    plan = launch.plan(weigh, (n, bool(mixture)))
    theta, log_weights = launch.run(plan, rng, False, gaussian._as_stack()).result
    read_log_weights(log_weights)
    reporter, data = Reporter.of(launch.layout, launch.model, launch.target.batched)
    return Weighted._unchecked(reporter.report(theta, data), log_weights)


def weigh(
    problem: Problem, means: Array, settings: tuple[int, bool], stack: Factored
) -> tuple[Array, Array]:
    """Give each Gaussian one slot."""
    (n, jointly), size = settings, means.shape[0]
    mixture = Mixture(stack, problem.ops.counter((), size), problem.ops.arange(size))
    return propose(problem, mixture, n * size, jointly=jointly)
