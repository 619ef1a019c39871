"""`fit`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from anygauss._arguments import magnitude
from anygauss._backend.protocol import Tree
from anygauss._density.problem import Problem, log_densities
from anygauss._density.target import Target
from anygauss._fit import driver
from anygauss._fit.first_pass import Settings, first_pass
from anygauss._fit.weights import Wanted
from anygauss._methods import options
from anygauss._methods.conclude import conclude
from anygauss._methods.placement import bind, is_traced
from anygauss._methods.prepare import Plan, PreparedTarget
from anygauss._results.approximation import Approximation
from anygauss._results.origin import Earlier

DENSE_UP_TO, DEFAULT_RANK = 400, 10
DEFAULT_ESS_SHARE = 0.4


def fit(
    target: Target | Callable[..., Any],
    init: Tree | Approximation = None,
    *,
    starts: Tree = None,
    paths: int = 4,
    jitter: float = 2.0,
    rank: int | None = None,
    draws: int = 1000,
    proposals: int | None = None,
    min_ess: float | None = None,
    max_evaluations: int | None = None,
    rng: Any = None,
    progress: bool | None = None,
) -> Approximation:
    """Approximate a posterior, with as much effort as it turns out to need.

    Finds the modes, fits a Gaussian to each, and importance-samples. Where the weights
    are not enough, it straightens any funnels and runs Hamiltonian chains.

    Args:
        target: A `Target`, or a bare log density.
        init: One position, in your own coordinates. It fixes the structure, backend,
            dtype and device of the result. Or an earlier result of `fit` for the same
            target, to go on from there.
        starts: Instead of `init`: the same, with a leading axis of paths.
        paths: How many paths start around `init`. The first starts at it.
        jitter: How far around, in each unconstrained coordinate.
        rank: The covariance's directions beyond its diagonal. By default all of them
            up to 400 dimensions, and 10 above.
        draws: How many draws to give. With 0, it stops at the Gaussians.
        proposals: How many to resample them from: by default 4 × `draws`, or 400.
        min_ess: The effective sample size, bulk and tail, that every unconstrained
            coordinate of the draws should reach. By default 0.4 × `draws`.
        max_evaluations: The most rows that your functions are given. A fit that runs out
            gives its best draws, with a concern. By default 1000 for each draw and at
            least a million; or, if that is more, 50,000 differenced gradients' worth.
        rng: An int, or the backend's generator or key. `None` is fresh entropy.
        progress: Whether to show a bar. By default only on long, interactive work.

    Raises:
        TypeError, ValueError: For a bad argument, start or density.
        NoApproximationError: If no Gaussian was found.

    Warns:
        UnreliableWarning: If the result is not `reliable`.
    """
    earlier = None
    if isinstance(init, Approximation):
        prepared, earlier = _resumed(target, init, starts, rng)
    else:
        prepared = PreparedTarget.of(target, init, starts, rng)
    limit = options.budget(prepared, max_evaluations)
    settings = read_settings(
        prepared, paths, jitter, rank, draws, proposals, min_ess, limit
    )
    return run_fit(prepared, settings, limit, progress, earlier)


def run_fit(
    prepared: PreparedTarget,
    settings: Settings,
    limit: int | None,
    progress: bool | None,
    earlier: Earlier | None = None,
    *,
    group: int = 0,
    warns: bool = True,
) -> Approximation:
    """Take the first pass, and go on from it, or from an earlier fit, in plain Python."""
    with prepared.running("fit", progress):
        problem = bind(
            prepared, limit, group=group if earlier is None else earlier.progress.calls
        )
        host, ops = problem.host, problem.ops
        if earlier is not None:
            _use_default_budget(problem, settings)
            _require_same_density(problem, earlier)
            outcome, made = driver.sample(problem, settings, earlier.progress)
            made = made._replace(calls=made.calls + 1)
        elif is_traced(prepared, getattr(problem.density.source, "rows", None)):
            first = prepared.run(
                problem, Plan(first_pass, settings._replace(last=True))
            )
            return conclude(prepared, problem, first.outcome, "fit")
        else:
            first = prepared.run(problem, Plan(first_pass, settings))
            prepared.require_gradient(first.outcome.paths.status)
            _use_default_budget(problem, settings)
            outcome, made = driver.go_on(
                problem, settings, first, prepared.starts(host)[0]
            )
        later = Earlier(made, host.receive(problem.density.turns, ops))
    return conclude(prepared, problem, outcome, "fit", later, warns)


def read_settings(
    prepared: PreparedTarget,
    paths: Any,
    jitter: Any,
    rank: Any,
    draws: Any,
    proposals: Any,
    min_ess: Any,
    limit: int | None,
    sets: int = 1,
) -> Settings:
    """Read `fit`'s options, for this many data sets."""
    dim = prepared.layout.dim
    if rank is None:
        rank = dim if dim <= DENSE_UP_TO else DEFAULT_RANK
    if min_ess is not None:
        min_ess = magnitude("min_ess", min_ess, zero=True)
    sampling = options.sampling(prepared, draws, proposals, limit, sets)
    if min_ess is None:
        min_ess = DEFAULT_ESS_SHARE * sampling.draws
    elif min_ess > sampling.draws > 0:
        raise ValueError(
            f"min_ess is {min_ess:g}, more than {sampling.draws} draws can have."
            f" Write draws={math.ceil(min_ess / DEFAULT_ESS_SHARE)}."
        )
    spread = options.spread(prepared, paths, jitter)
    return Settings(
        spread, options.rank(prepared, rank), Wanted(sampling, min_ess), last=False
    )


def _use_default_budget(problem: Problem, settings: Settings) -> None:
    """Limit what follows the first pass, whose own shape bounds its cost."""
    if problem.ledger.limit is None:
        differences = 50_000 * (2 * problem.dim + 1) * problem.density.differenced
        problem.ledger.limit = max(
            10**6, 1000 * settings.wanted.sampling.draws, differences
        )


def _resumed(
    target: Any, result: Approximation, starts: Tree, rng: Any
) -> tuple[PreparedTarget, Earlier | None]:
    """Read an earlier result. One that kept no state gives its Gaussian's mean as a start."""
    if starts is not None:
        raise TypeError("give either init, here an earlier result, or starts")
    if result.gaussian.shape:
        raise ValueError(
            "init holds the fits of several data sets: take result[i] first"
        )
    return PreparedTarget(target, result.gaussian, "init", rng), result._static.earlier


def _require_same_density(problem: Problem, earlier: Earlier) -> None:
    problem.density.turns = problem.ops.receive(earlier.turns, problem.host)
    peak = earlier.progress.modes.components[0].peak
    value = problem.run_from_host(log_densities, None, peak.position)
    slack = 1e-6 + 100 * float(problem.density.noise(problem.ops.array(peak.value[0])))
    if np.isfinite(peak.value[0]) and not abs(value[0] - peak.value[0]) < slack:
        raise ValueError(
            "init is a fit of another target, or of other data: the log density at its mode"
            f" was {peak.value[0]:.8g}, and is now {value[0]:.8g}. To start near it, write"
            " starts=result.inits(4)."
        )
