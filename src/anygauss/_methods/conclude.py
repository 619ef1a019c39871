"""From a finished run to its result, or to the error or warning that it calls for."""

from __future__ import annotations

from typing import Any

import numpy as np

from anygauss._backend.ops import ops_of
from anygauss._backend.registry import backend_of, is_array
from anygauss._density.ledger import Counts, Evaluations
from anygauss._density.problem import Problem
from anygauss._errors import (
    ConvergenceWarning,
    NoApproximationError,
    NotPositiveDefiniteError,
    Status,
    UnreliableWarning,
    warn,
)
from anygauss._inference.outcome import ConcernKind, Outcome
from anygauss._methods.prepare import PreparedTarget
from anygauss._positions.skeleton import take_arrays
from anygauss._results.approximation import Approximation, ApproximationArrays
from anygauss._results.origin import Earlier, Origin
from anygauss._results.reporter import Reporter

_IS_IT_A_LOSS = "is its sign flipped, as a loss's is, or is it improper?"
_WHY = {
    Status.MAX_ITERATIONS: "it was still climbing at max_iterations; raise that",
    Status.MAX_EVALUATIONS: "it was still climbing at max_evaluations; raise that",
    Status.STALLED: "no step raises the density; it may be discontinuous or noisy (see"
    " Target's noise), or peak on the edge of its support",
    Status.DIVERGED: f"the log density rises without bound; {_IS_IT_A_LOSS}",
    Status.FLAT: "the density levels off, or ignores a parameter; is it improper?",
}


def evaluations_of(counts: Counts) -> Evaluations:
    """Give the public counts. Those that are known become Python's."""
    fields = counts.density, counts.gradient, counts.rejected, counts.rows
    return Evaluations(*(int(n) if isinstance(n, np.generic) else n for n in fields))


def package(
    prepared: PreparedTarget,
    outcome: Outcome,
    evaluations: Evaluations,
    method: str,
    first_error: str,
    earlier: Earlier | None = None,
    varies: Any = is_array,
) -> Approximation:
    """Wrap an outcome, as arrays of the user's library."""
    target, lowered = prepared.original, prepared.lowered
    with prepared.backend.scope(prepared.ops.device):
        outcome = prepared.ops.receive(outcome, ops_of(outcome.gaussian.mean))
    reporter, data = Reporter.of(
        prepared.layout, prepared.model, prepared.target.batched, varies
    )
    theta = None if outcome.sample is None else outcome.sample.draws
    reported, reporter = reporter.first_report(theta, data, sets=outcome.elbo.ndim > 0)
    draws, rest = take_arrays(prepared.backend, reported)
    labels = dict(target.coords), dict(target.dims), lowered.names or {}
    origin = Origin(
        method, reporter, rest, *labels, first_error, lowered.export, earlier
    )
    arrays = ApproximationArrays(outcome, evaluations, draws, data)
    result: Approximation = Approximation._assemble(origin, arrays)
    return result


def conclude(
    prepared: PreparedTarget,
    problem: Problem,
    outcome: Outcome,
    method: str,
    earlier: Earlier | None = None,
    warns: bool = True,
) -> Approximation:
    """Give the approximation, unless the run failed. Warns if it is in doubt."""
    backend, ledger = backend_of(outcome.status), problem.ledger
    details = evaluations_of(ledger.counts), method, ledger.first_error, earlier
    if not backend.is_concrete(outcome.status):
        return package(prepared, outcome, *details)
    if method != "advi":  # It takes its gradients around the start, never at it.
        prepared.require_gradient(outcome.paths.status)
    concerns = int(backend.to_numpy(outcome.concerns))
    if concerns & ConcernKind.FAILED:
        _raise_failure(prepared, outcome, ledger.first_error)
    result = package(prepared, outcome, *details)
    if concerns & ConcernKind.MODE_NOT_REACHED:
        warn_unconverged(backend.to_numpy(outcome.paths.status))
    if concerns and warns:
        warn(result.verdict, UnreliableWarning)
    return result


def warn_unconverged(statuses: np.ndarray[Any, Any]) -> None:
    """Warn if any path stopped short of a mode."""
    short = [Status(code) for code in statuses.flat if code in _WHY]
    if short:
        share = f" from {len(short)} of {statuses.size} starts" * (statuses.size > 1)
        message = f"The optimiser did not reach a mode{share}: {_WHY[short[0]]}"
        warn(message, ConvergenceWarning)


def _raise_failure(
    prepared: PreparedTarget, outcome: Outcome, first_error: str
) -> None:
    host, layout = backend_of(outcome.status).to_numpy, prepared.layout
    statuses = [Status(code) for code in host(outcome.paths.status)]
    if Status.DIVERGED in statuses:
        raise NoApproximationError(
            f"the log density rises without bound: {_IS_IT_A_LOSS}"
        )
    if host(outcome.status) == Status.NOT_POSITIVE_DEFINITE:
        sizes = np.nan_to_num(np.abs(host(outcome.flat_direction).astype(float)))
        main = np.flatnonzero(sizes >= 0.3 * sizes.max())
        names = [
            layout.name_element(prepared.argument, int(index)) for index in main[:8]
        ]
        raise NotPositiveDefiniteError(
            "the log density is flat, or curves upwards, where the optimiser stopped:"
            f" mainly along {', '.join(names)}. Add a prior or remove a redundant"
            " parameter; or, if this is a saddle or a trough, start elsewhere or"
            " raise max_iterations. A noisy density needs Target(noise=...)."
        )
    raised = f" It raised {first_error}" if first_error else ""
    if host(outcome.elbo) > -np.inf:
        raise NoApproximationError(
            "no proposal has positive density."
            f" Declare the support's bounds as constraints.{raised}"
        )
    raise NoApproximationError(
        f"every path failed ({', '.join(status.name for status in statuses)}). The density"
        " may be improper, flat around the start, or finite in too small a region: check"
        f" it, declare its constraints, or start nearer its bulk.{raised}"
    )
