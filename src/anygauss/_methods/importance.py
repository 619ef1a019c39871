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
from anygauss._inference.mixture import Mixture
from anygauss._inference.proposals import Batch, propose
from anygauss._methods.placement import bind
from anygauss._methods.prepare import Plan, PreparedTarget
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
    n, prepared = count("n", n), PreparedTarget(target, gaussian, "gaussian", rng)
    _limits.require_rows("n", n * prepared.rows, gaussian.dim)
    with prepared.running("importance", False):
        problem = bind(prepared, None, gradients=False)
        plan = Plan(_weigh, (n, bool(mixture)), climbs=False)
        batch = prepared.ops.receive(
            prepared.run(problem, plan, gaussian._as_stack()), problem.ops
        )
    read_log_weights(batch.log_weights)
    reporter, data = Reporter.of(
        prepared.layout, prepared.model, prepared.target.batched
    )
    return Weighted._unchecked(reporter.report(batch.theta, data), batch.log_weights)


def _weigh(
    problem: Problem, settings: tuple[int, bool], means: Array, stack: Factored
) -> Batch:
    """Draw n proposals from each Gaussian in turn: a mixture with a slot for each."""
    (n, jointly), size = settings, means.shape[0]
    return propose(
        problem, Mixture(stack, problem.ops.arange(size)), n * size, jointly=jointly
    )
