"""Stage 1: find the modes, starting more paths for as long as new ones turn up."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from anygauss._backend.protocol import Array
from anygauss._density.problem import Problem, Stream
from anygauss._errors import Status
from anygauss._inference import modes, proposals
from anygauss._inference.starts import Spread
from anygauss._optimize import inverse_hessian, lbfgs
from anygauss._optimize.review import climb

MOST_MODES = proposals.SLOTS - 2
"""Two slots are kept for Gaussians that do not come from a mode."""

_MOST_ROUNDS = 12
_QUIET_ROUNDS = 4
_HISTORY = 10
_STOPPING = lbfgs.Stopping(max_iterations=200, tolerance=0.03, nudge=True)


class Ends(NamedTuple):
    """Where paths ended, `[..., n]`. A value of -inf marks an empty place.

    Attributes:
        scale: A cautious guess at the conditional sds there.
    """

    position: Array
    value: Array
    scale: Array
    iterations: Array
    status: Array


class Found(NamedTuple):
    """The search so far.

    Attributes:
        origins, leads: Where paths are jittered from; and, unless NaN, where those of
            the next round start instead.
        peaks: One end for each distinct mode, highest first.
        first: The ends of the first round.
        quiet: The rounds since the last new mode.
        overflow: Whether a mode of some weight found no place among `peaks`.
    """

    origins: Array
    leads: Array
    peaks: Ends
    first: Ends
    quiet: Array
    overflow: Array
    rounds: Array


def prepare(problem: Problem, starts: Array, spread: Spread | None) -> Found:
    """Set a search up, from `[..., starts, d]` or around the one row of `init`."""
    count = starts.shape[-2] if spread is None else 2 * spread.paths
    first, zero = _empty(problem, count), problem.ops.counter(problem.lead)
    origins = problem.xp.broadcast_to(starts, first.position.shape)
    leads = problem.xp.full_like(first.position, math.nan)
    return Found(
        origins, leads, _empty(problem, MOST_MODES), first, zero, zero > 0, zero
    )


def search(problem: Problem, found: Found, spread: Spread | None) -> Found:
    """Run rounds of paths, until several in a row find nothing new."""
    ops, xp = problem.ops, problem.xp

    def unsettled(found: Found) -> Array:
        return (found.quiet < _QUIET_ROUNDS) & (found.rounds < _MOST_ROUNDS)

    def one_round(found: Found) -> Found:
        offsets = ops.finite(
            found.leads - found.origins, _offsets(problem, spread, found)
        )
        path = lbfgs.start(problem, found.origins, offsets, _HISTORY)
        status = xp.where(unsettled(found)[..., None], path.status, int(Status.STALLED))
        path = climb(
            problem, problem.density.slope, path._replace(status=status), _STOPPING
        )
        merged = _merge(problem, found, _ends(problem, path))
        return ops.select(unsettled(found), merged, found)

    return problem.loop(unsettled, one_round, found)


def follow(problem: Problem, found: Found, leads: Array, wanted: Array) -> Found:
    """Ask for another round, from these points."""
    xp = problem.xp
    quiet = xp.where(wanted, xp.minimum(found.quiet, _QUIET_ROUNDS - 1), found.quiet)
    return found._replace(leads=leads, quiet=quiet)


def count_modes(problem: Problem, found: Found) -> Array:
    """Count the modes that are known."""
    return problem.xp.count_nonzero(found.peaks.value > -math.inf, axis=-1)


def modes_may_remain(found: Found) -> Array:
    """Say whether modes were left out, or were still turning up at the end."""
    return found.overflow | (found.quiet < 2)


def _offsets(problem: Problem, spread: Spread | None, found: Found) -> Array:
    """Jitter in mirrored pairs, so that paths fall on both sides of any divide."""
    ops, xp, (*lead, count, dim) = problem.ops, problem.xp, found.origins.shape
    half = -(-count // 2)
    shape, index = (*lead, half, dim), xp.max(found.rounds)
    uniforms = 2 * problem.random.uniform(Stream.JITTER, shape, index) - 1
    mirrored = xp.concat([uniforms, -uniforms], axis=-2)[..., :count, :]
    # Beside the paths asked for go as many scouts. Those far out find far modes, but
    # fall to the widest; a narrow mode is found only from near it.
    jitter = 0.0 if spread is None else spread.jitter
    scouts = jitter * np.resize([3.0, 0.4, 3.0, 1.0], count - half)
    first = ops.array([0.0, *[jitter] * (half - 1), *scouts])
    # Later rounds cover the region that the known modes span, and more.
    known = (found.peaks.value > -math.inf)[..., None]
    distances = xp.abs(found.peaks.position - found.origins[..., :1, :])
    reach = xp.max(xp.where(known, distances, 0.0), axis=-2, keepdims=True)
    radii = ops.array(np.resize([1.5, 0.5, 1.0, 0.25, 1.5, 0.75, 2.5], (count, 1)))
    later = radii * xp.maximum(reach, jitter)
    return mirrored * xp.where(index == 0, first[:, None], later)


def _empty(problem: Problem, count: int) -> Ends:
    ops, shape = problem.ops, (*problem.lead, count)
    ones, zeros = ops.full((*shape, problem.dim), 1.0), ops.counter(shape)
    return Ends(ones, ops.full(shape, -math.inf), ones, zeros, zeros)


def _ends(problem: Problem, path: lbfgs.Path) -> Ends:
    xp = problem.xp
    spread, curvature = inverse_hessian.column_squares(problem.ops, path.hessian)
    # A late restart can leave α far too small, but not the secants.
    secant = problem.ops.finite(xp.sqrt(spread / curvature))
    scale = xp.maximum(curvature, 1 / xp.maximum(path.hessian.diagonal, secant)) ** -0.5
    value = xp.where(path.status == int(Status.DIVERGED), -math.inf, path.value)
    return Ends(path.position, value, scale, path.iterations, path.status)


def _merge(problem: Problem, found: Found, ends: Ends) -> Found:
    """Add a round's ends to the known modes."""
    ops, xp, axis = problem.ops, problem.xp, len(problem.lead)
    both = ops.join([found.peaks, ends], axis)
    # Paths that were cut short, down a funnel or along a valley, each end somewhere
    # else. Only the highest of them is worth a look.
    converged = both.status == int(Status.CONVERGED)
    highest = both.value == xp.max(both.value, axis=-1, keepdims=True)
    priority = xp.where(converged | highest, both.value, -math.inf)
    leaders = modes.group(problem, both.position, both.value, priority)
    distinct = leaders == ops.arange(leaders.shape[-1])

    # The scales are rough, so only a mode that is far lighter is given up unseen.
    mass = xp.where(
        distinct, both.value + xp.sum(xp.log(both.scale), axis=-1), -math.inf
    )
    matters = mass > xp.max(mass, axis=-1, keepdims=True) - 20 - 2 * problem.dim
    order = xp.argsort(-xp.where(matters, mass, -math.inf), axis=-1)[..., :MOST_MODES]
    peaks = ops.take(
        both._replace(value=xp.where(matters, both.value, -math.inf)), order
    )

    def tally(mask: Array) -> Array:
        return xp.count_nonzero(mask, axis=-1)

    is_first = found.rounds == 0
    known = count_modes(problem, found)
    news = xp.where(is_first, tally(distinct & converged) > 1, tally(matters) > known)
    # Disagreement over modes of no weight earns one more round, not several.
    quiet = xp.where(news, 0, found.quiet + 1)
    quiet = xp.where(
        tally(matters) > 1, quiet, _QUIET_ROUNDS - xp.astype(news, quiet.dtype)
    )
    return Found(
        found.origins,
        xp.full_like(found.leads, math.nan),
        peaks,
        ops.select(is_first, ends, found.first),
        quiet,
        found.overflow | (tally(matters) > MOST_MODES),
        found.rounds + 1,
    )
