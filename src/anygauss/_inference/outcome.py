"""What a method finds, in flat arrays."""

from __future__ import annotations

import math
from enum import IntFlag, auto
from typing import NamedTuple

from anygauss._backend.ops import Ops
from anygauss._backend.protocol import Array
from anygauss._distributions.factored import Factored
from anygauss._errors import Status


class ConcernKind(IntFlag):
    """A reason not to trust the draws. The graver come first."""

    FAILED = auto()
    """There is no result, and `status` says why."""
    RESOLUTION = auto()
    """The posterior is narrower than the spacing of its dtype."""
    NOISE = auto()
    """The log density's rounding or noise is as large as its changes."""
    IMPROPER = auto()
    """The density does not fall off along some direction."""
    EXCEPTIONS = auto()
    """The density raised where it seems to have mass."""
    BUDGET = auto()
    """`max_evaluations` ran out, or plainly would have."""
    MODE_NOT_REACHED = auto()
    """The optimiser stopped short of the mode."""
    OTHER_MODES = auto()
    """There are modes that the draws leave out."""
    UNFINISHED = auto()
    """Under `jax.jit` or `jax.vmap`, `fit`'s first pass did not settle the matter."""
    DIVERGENCES = auto()
    """Trajectories diverged even at the smallest step size."""
    R_HAT = auto()
    """The chains disagree."""
    MODE_MASSES = auto()
    """The modes' shares of the mass are uncertain."""
    HEAVY_TAIL = auto()
    """The importance weights have a heavy tail."""
    LOW_ESS = auto()
    """There are too few effective draws."""
    NARROW = auto()
    """The posterior is far wider than the Gaussian."""


class PathRecord(NamedTuple):
    """Each path's Gaussian, with its ELBO (-inf if it failed), and how it went.

    Attributes:
        trace: ELBO estimates along the way, `[paths, t]`, NaN where there is none.
    """

    gaussian: Factored
    elbo: Array
    iterations: Array
    status: Array
    trace: Array


class Sample(NamedTuple):
    """Weighted proposals `[n, d]`, and the equally weighted draws `[draws, d]`.

    Attributes:
        weights_ess: The proposals' effective size.
        ess: What the result reports as its own.
        chains: How many chains the draws came from; 0 if they came from the weights.
        order: Indexes the draws, chain after chain. Without chains, it puts the copies
            of a proposal side by side, where they show as autocorrelation.
        diverging: For each draw in that order, whether a transition up to it diverged.
        r_hat: The largest; NaN without chains.
    """

    proposals: Array
    log_weights: Array
    draws: Array
    pareto_k: Array
    weights_ess: Array
    ess: Array
    chains: Array
    order: Array
    diverging: Array
    r_hat: Array


class Outcome(NamedTuple):
    """All that goes into an `Approximation`.

    Attributes:
        status: A `Status` for the whole.
        concerns: The `ConcernKind`s, as bits.
        suspects: For each coordinate, the bits of the concerns that are about it, `[d]`.
        flat_direction: Where Laplace's Hessian failed, in conditional sds.
    """

    gaussian: Factored
    elbo: Array
    paths: PathRecord
    status: Array
    concerns: Array
    suspects: Array
    sample: Sample | None = None
    log_evidence: Array = None
    log_evidence_se: Array = None
    flat_direction: Array = None

    @property
    def centre(self) -> Array:
        """A point in the bulk."""
        return self.gaussian.mean

    def doubted(
        self, ops: Ops, mask: Array, kind: ConcernKind, coordinates: Array = None
    ) -> Outcome:
        """Add a concern where `mask` holds, about the `[..., d]` coordinates marked."""
        if ops.known_all_true(~mask):
            return self
        where, suspects = ops.xp.where, self.suspects
        if coordinates is not None:
            suspects = where(
                mask[..., None] & coordinates, suspects | int(kind), suspects
            )
        concerns = where(mask, self.concerns | int(kind), self.concerns)
        return self._replace(concerns=concerns, suspects=suspects)

    def failed(self, ops: Ops, mask: Array, why: Status) -> Outcome:
        """Mark this as no result at all, where `mask` holds."""
        return self._replace(status=ops.xp.where(mask, int(why), self.status))

    def checked(self, ops: Ops, status: Array, exhausted: Array) -> Outcome:
        """Take in the first calls' status, and whether the budget ran out.

        A failure's draws become NaN. Running out explains any failure of the method's own.
        """
        xp, sample = ops.xp, self.sample
        status = xp.where((status == 0) & ~exhausted, self.status, status)
        failed = status != 0
        if sample is not None and not ops.known_all_true(~failed):
            draws = xp.where(failed[..., None, None], math.nan, sample.draws)
            sample = sample._replace(draws=draws)
        # What was found with rows refused says nothing of the density.
        concerns = xp.where(exhausted, int(ConcernKind.BUDGET), self.concerns)
        outcome = self._replace(status=status, sample=sample, concerns=concerns)
        return outcome.doubted(ops, failed, ConcernKind.FAILED)
