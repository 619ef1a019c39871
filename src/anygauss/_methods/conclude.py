"""From a finished run to its result, or to the error or warning that it calls for."""

from __future__ import annotations

from typing import Any

import numpy as np

from anygauss._backend.registry import is_array
from anygauss._errors import (
    ConvergenceWarning,
    NoApproximationError,
    NotPositiveDefiniteError,
    Status,
    UnreliableWarning,
    warn,
)
from anygauss._inference.outcome import Concern, Outcome
from anygauss._methods.launch import Launch, Ran
from anygauss._positions.skeleton import take_arrays
from anygauss._results.approximation import Approximation, ApproximationArrays, Origin
from anygauss._results.reporter import Reporter

_WHY = {
    Status.MAX_ITERATIONS: "it was still climbing at max_iterations; raise that",
    Status.STALLED: "no step raises the density; it may be discontinuous or noisy (see"
    " Target's noise), or peak on the edge of its support",
    Status.DIVERGED: "the position grew without bound; is the density improper?",
    Status.FLAT: "the density levels off, or ignores a parameter; is it improper?",
}


def package(
    launch: Launch, ran: Ran, method: str, varies: Any = is_array
) -> Approximation:
    """Wrap a run's outcome."""
    target = launch.target
    reporter, data = Reporter.of(launch.layout, launch.model, target.batched, varies)
    sample = ran.result.sample
    draws, rest = take_arrays(
        launch.backend, sample and reporter.report(sample.draws, data)
    )
    origin = Origin(
        method,
        reporter,
        rest,
        dict(target.coords),
        dict(target.dims),
        launch.lowered.export,
    )
    arrays = ApproximationArrays(ran.result, ran.evaluations, draws, data)
    result: Approximation = Approximation._assemble(origin, arrays)
    return result


def conclude(launch: Launch, ran: Ran, method: str) -> Approximation:
    """Give the approximation, unless the run failed. Warns if it is in doubt."""
    outcome: Outcome = ran.result
    if not launch.backend.is_concrete(outcome.status):
        return package(launch, ran, method)
    launch.require_gradient(outcome.paths.status)
    concerns = int(launch.backend.to_numpy(outcome.concerns))
    if concerns & Concern.FAILED:
        _raise_failure(launch, outcome)
    result = package(launch, ran, method)
    if concerns & Concern.MODE_NOT_REACHED:
        warn_unconverged(launch.backend.to_numpy(outcome.paths.status))
    if concerns and result.verdict is not None:
        warn(result.verdict, UnreliableWarning)
    return result


def warn_unconverged(statuses: np.ndarray[Any, Any]) -> None:
    """Warn if any path stopped short of a mode."""
    short = [Status(code) for code in statuses.flat if code in _WHY]
    if short:
        share = f" from {len(short)} of {statuses.size} starts" * (statuses.size > 1)
        message = f"The optimiser did not reach a mode{share}: {_WHY[short[0]]}"
        warn(message, ConvergenceWarning)


def _raise_failure(launch: Launch, outcome: Outcome) -> None:
    host, layout = launch.backend.to_numpy, launch.layout
    if host(outcome.status) == Status.NOT_POSITIVE_DEFINITE:
        sizes = np.nan_to_num(np.abs(host(outcome.flat_direction).astype(float)))
        main = np.flatnonzero(sizes >= 0.3 * sizes.max())
        names = [layout.name_element(launch.argument, int(index)) for index in main[:8]]
        raise NotPositiveDefiniteError(
            "the log density is flat, or curves upwards, where the optimiser stopped:"
            f" mainly along {', '.join(names)}. Add a prior or remove a redundant"
            " parameter; or, if this is a saddle or a trough, start elsewhere or"
            " raise max_iterations. A noisy density needs Target(noise=...)."
        )
    if host(outcome.elbo) > -np.inf:
        raise NoApproximationError(
            "no proposal has positive density. Declare the support's bounds as constraints."
        )
    statuses = [Status(code) for code in host(outcome.paths.status)]
    raise NoApproximationError(
        f"every path failed ({', '.join(status.name for status in statuses)}). The density"
        " may be improper, flat around the start, or finite in too small a region: check"
        " it, declare its constraints, or start nearer its bulk."
    )
