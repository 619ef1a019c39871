"""The public calls of the classic approximations: Pathfinder, ADVI and Laplace."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from anygauss import _limits
from anygauss._arguments import count, magnitude
from anygauss._backend.ops import tree_map
from anygauss._backend.protocol import Tree
from anygauss._density.target import Target
from anygauss._distributions.gaussian import Gaussian
from anygauss._inference import advi as advi_method
from anygauss._inference import advi_ascent
from anygauss._inference import laplace as laplace_method
from anygauss._inference import pathfinder as pathfinder_method
from anygauss._methods import options
from anygauss._methods.conclude import conclude
from anygauss._methods.placement import bind
from anygauss._methods.prepare import Plan, PreparedTarget
from anygauss._results.approximation import Approximation

_SHORT_ASCENT = 20_000
"""ADVI's updates that the host takes in the time that JAX would need to compile them."""


def pathfinder(
    target: Target | Callable[..., Any],
    init: Tree = None,
    *,
    starts: Tree = None,
    paths: int = 4,
    jitter: float = 2.0,
    history: int = 6,
    elbo_draws: int = 5,
    max_iterations: int = 1000,
    tolerance: float = 1e-2,
    rel_obj_tolerance: float | None = None,
    draws: int = 1000,
    proposals: int | None = None,
    max_evaluations: int | None = None,
    rng: Any = None,
    progress: bool | None = None,
) -> Approximation:
    """Run multi-path Pathfinder: the best Gaussian along each L-BFGS path.

    Arguments that are not listed here, errors and warnings are as for `fit`.

    Args:
        history: The L-BFGS pairs kept. The Gaussians have twice this rank.
        elbo_draws: The draws that screen each iterate. 30 decide among the best three.
        max_iterations: The most steps of a path.
        tolerance: A path ends this near the mode, in sds.
        rel_obj_tolerance: Or when it has this share of its log density left to gain,
            if that is also near the mode. By default 10⁴ times the dtype's epsilon.
    """
    prepared = PreparedTarget.of(target, init, starts, rng)
    limit = options.budget(prepared, max_evaluations)
    relative = (
        1e4 * prepared.ops.eps if rel_obj_tolerance is None else rel_obj_tolerance
    )
    stopping = options.stopping(prepared, max_iterations, tolerance)._replace(
        relative=magnitude("rel_obj_tolerance", relative, zero=True), nudge=True
    )
    settings = pathfinder_method.Settings(
        options.spread(prepared, paths, jitter),
        options.history(prepared, history),
        options.rows(prepared, "elbo_draws", elbo_draws, 8 * count("paths", paths)),
        stopping,
        options.sampling(prepared, draws, proposals, limit),
    )
    with prepared.running("pathfinder", progress):
        problem = bind(prepared, limit)
        outcome = prepared.run(problem, Plan(pathfinder_method.pathfinder, settings))
    return conclude(prepared, problem, outcome, "pathfinder")


def advi(
    target: Target | Callable[..., Any],
    init: Tree | Gaussian = None,
    *,
    starts: Tree = None,
    rank: int = 0,
    steps: int = 10_000,
    gradient_draws: int = 1,
    draws: int = 1000,
    proposals: int | None = None,
    max_evaluations: int | None = None,
    rng: Any = None,
    progress: bool | None = None,
) -> Approximation:
    """Ascend the ELBO over N(μ, BBᵀ + D²) by stochastic gradients.

    Arguments that are not listed here, errors and warnings are as for `fit`.

    Args:
        init: A position, from which it finds its own scales; or a `Gaussian` over the
            unconstrained position. A stack of them, like `starts`, gives several chains.
            Each is also tried with its mean moved to the mode.
        rank: The columns of B: 0 is mean field, and the dimension or more is full rank.
        steps: The gradient steps. Up to ten are pooled into one update, which calls the
            density once and costs O(d · rank²).
        gradient_draws: The draws in each step. With more than 5, steps are not pooled.
    """
    prepared = PreparedTarget.of(target, init, starts, rng, gaussian=True)
    limit = options.budget(prepared, max_evaluations)
    schedule = advi_ascent.Schedule(
        count("steps", steps),
        options.rows(prepared, "gradient_draws", gradient_draws, advi_ascent.BLOCK),
    )
    settings = advi_method.Settings(
        None if prepared.rows > 1 else options.spread(prepared),
        options.rank(prepared, rank),
        schedule,
        options.sampling(prepared, draws, proposals, limit),
    )
    start, given = starts if init is None else init, None
    if isinstance(start, Gaussian):
        given = tree_map(prepared.backend.detach, start._as_stack())
    with prepared.running("advi", progress):
        long_loop = schedule.steps // schedule.pooled > _SHORT_ASCENT
        problem = bind(
            prepared, limit, width=advi_ascent.POOLED_DRAWS, long_loop=long_loop
        )
        outcome = prepared.run(problem, Plan(advi_method.advi, settings), given)
    return conclude(prepared, problem, outcome, "advi")


def laplace(
    target: Target | Callable[..., Any],
    init: Tree = None,
    *,
    starts: Tree = None,
    h: float | None = None,
    history: int = 10,
    max_iterations: int = 1000,
    tolerance: float | None = None,
    draws: int = 1000,
    proposals: int | None = None,
    max_evaluations: int | None = None,
    rng: Any = None,
    progress: bool | None = None,
) -> Approximation:
    """Fit the Gaussian of the Hessian at the unconstrained mode, Jacobian included.

    With `starts`, each distinct mode counts once. Arguments that are not listed here are
    as for `fit` and `map_estimate`.

    Args:
        h: The step of the Hessian's differences, in sds. By default it follows the
            precision: about 10⁻⁴ in float64.

    Raises:
        NotPositiveDefiniteError: If the mode is not a strict maximum.
        ValueError: Past 5,000 dimensions, and for a bad argument, start or density.

    Warns:
        ConvergenceWarning: If the mode was not reached.
        UnreliableWarning: If the result is not `reliable`.
    """
    prepared = PreparedTarget.of(target, init, starts, rng)
    limit = options.budget(prepared, max_evaluations)
    _limits.require_factorable("laplace", prepared.layout.dim)
    _limits.require_rows(
        "starts", prepared.rows * prepared.layout.dim, prepared.layout.dim
    )
    settings = laplace_method.Settings(
        options.spread(prepared),
        options.history(prepared, history),
        options.stopping(prepared, max_iterations, tolerance)._replace(nudge=True),
        None if h is None else magnitude("h", h),
        options.sampling(prepared, draws, proposals, limit),
    )
    with prepared.running("laplace", progress):
        problem = bind(prepared, limit)
        outcome = prepared.run(problem, Plan(laplace_method.laplace, settings))
    return conclude(prepared, problem, outcome, "laplace")
