"""The public methods that give an `Approximation` of one posterior."""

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
from anygauss._inference import laplace as laplace_method
from anygauss._inference import modes
from anygauss._inference import pathfinder as pathfinder_method
from anygauss._inference.fit import stages
from anygauss._methods import options
from anygauss._methods.conclude import conclude
from anygauss._methods.launch import Launch
from anygauss._results.approximation import Approximation


def fit(
    target: Target | Callable[..., Any],
    init: Tree = None,
    *,
    starts: Tree = None,
    paths: int = 4,
    jitter: float = 2.0,
    rank: int | None = None,
    draws: int = 1000,
    proposals: int | None = None,
    rng: Any = None,
    progress: bool | None = None,
) -> Approximation:
    """Approximate a posterior, with as much effort as it turns out to need.

    Finds the modes, fits a Gaussian to each, and importance-samples. Where the weights
    are poor, it moves the draws by Hamiltonian steps.

    Args:
        target: A `Target`, or a bare log density.
        init: One position, in your own coordinates. It fixes the structure, backend,
            dtype and device of the result.
        starts: Instead of `init`: the same, with a leading axis of paths.
        paths: How many paths start around `init`. The first starts at it.
        jitter: How far around, in each unconstrained coordinate.
        rank: The covariance's directions beyond its diagonal. By default all of them
            up to 400 dimensions, and 10 above.
        draws: How many draws to give. With 0, it stops at the Gaussians.
        proposals: How many to resample them from: by default 4 × `draws`, or 400.
        rng: An int, or the backend's generator or key. `None` is fresh entropy.
        progress: Whether to show a bar. By default only on long, interactive work.

    Raises:
        TypeError, ValueError: For a bad argument, start or density.
        NoApproximationError: If no Gaussian was found.

    Warns:
        UnreliableWarning: If the result is not `reliable`.
    """
    launch = Launch.of(target, init, starts)
    settings = fit_settings(launch, paths, jitter, rank, draws, proposals)
    ran = launch.run(launch.plan(stages.fit, settings), rng, progress)
    return conclude(launch, ran, "fit")


def fit_settings(
    launch: Launch,
    paths: Any,
    jitter: Any,
    rank: Any,
    draws: Any,
    proposals: Any,
    sets: int = 1,
) -> stages.Settings:
    """Read `fit`'s options, for this many data sets."""
    if rank is None:
        dense = launch.layout.dim <= stages.DENSE_UP_TO
        rank = launch.layout.dim if dense else stages.DEFAULT_RANK
    return stages.Settings(
        options.spread(launch, paths, jitter),
        options.rank(launch, rank),
        options.sampling(launch, draws, proposals, sets),
    )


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
    launch = Launch.of(target, init, starts)
    relative = 1e4 * launch.ops.eps if rel_obj_tolerance is None else rel_obj_tolerance
    stopping = options.stopping(launch, max_iterations, tolerance)._replace(
        relative=magnitude("rel_obj_tolerance", relative, zero=True), nudge=True
    )
    settings = pathfinder_method.Settings(
        options.spread(launch, paths, jitter),
        options.history(launch, history),
        options.rows(launch, "elbo_draws", elbo_draws, 8 * count("paths", paths)),
        stopping,
        options.sampling(launch, draws, proposals),
    )
    ran = launch.run(launch.plan(pathfinder_method.pathfinder, settings), rng, progress)
    return conclude(launch, ran, "pathfinder")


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
    rng: Any = None,
    progress: bool | None = None,
) -> Approximation:
    """Ascend the ELBO over N(μ, BBᵀ + D²) by stochastic gradients.

    Arguments that are not listed here, errors and warnings are as for `fit`.

    Args:
        init: A position, to start at with unit covariance; or a `Gaussian` over the
            unconstrained position. A stack of them, like `starts`, gives several chains.
        rank: The columns of B: 0 is mean field, and the dimension or more is full rank.
        steps: The gradient steps, each O(d · rank²).
        gradient_draws: The draws in each gradient.
    """
    launch = Launch.of(target, init, starts, gaussian=True)
    settings = advi_method.Settings(
        options.rank(launch, rank),
        count("steps", steps),
        options.rows(launch, "gradient_draws", gradient_draws, advi_method.BLOCK),
        options.sampling(launch, draws, proposals),
    )
    start, given = starts if init is None else init, None
    if isinstance(start, Gaussian):
        given = tree_map(launch.backend.detach, start._as_stack())
    ran = launch.run(launch.plan(advi_method.advi, settings), rng, progress, given)
    return conclude(launch, ran, "advi")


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
    launch = Launch.of(target, init, starts)
    _limits.require_factorable("laplace", launch.layout.dim)
    _limits.require_rows("starts", launch.rows * launch.layout.dim, launch.layout.dim)
    search = modes.Settings(
        options.history(launch, history),
        options.stopping(launch, max_iterations, tolerance),
        single=starts is None,
    )
    step = None if h is None else magnitude("h", h)
    settings = laplace_method.Settings(
        search, step, options.sampling(launch, draws, proposals)
    )
    ran = launch.run(launch.plan(laplace_method.laplace, settings), rng, progress)
    return conclude(launch, ran, "laplace")
