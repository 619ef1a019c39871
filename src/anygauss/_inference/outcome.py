"""What a method finds, in flat arrays."""

from __future__ import annotations

import math
from enum import IntFlag, auto
from typing import NamedTuple

from anygauss._backend.ops import Ops
from anygauss._backend.protocol import Array
from anygauss._distributions.factored import Factored


class Concern(IntFlag):
    """A reason not to trust the draws."""

    HEAVY_TAIL = auto()
    FEW_EFFECTIVE = auto()
    MODE_NOT_REACHED = auto()
    MODES_LEFT_OUT = auto()
    DRIFT = auto()
    NOISE = auto()
    FLAT = auto()
    NARROW = auto()
    FAILED = auto()


class PathRecord(NamedTuple):
    """Each path's Gaussian, with its bound (-inf if it failed), and how it went.

    Attributes:
        trace: ELBO estimates along the way, `[paths, t]`, NaN where there is none.
    """

    gaussian: Factored
    elbo: Array
    iterations: Array
    status: Array
    trace: Array


class Sample(NamedTuple):
    """Weighted proposals `[n, d]`, the equally weighted draws, and the weights' verdict."""

    proposals: Array
    log_weights: Array
    draws: Array
    pareto_k: Array
    ess: Array


class Outcome(NamedTuple):
    """All that goes into an `Approximation`.

    Attributes:
        status: A `Status` for the whole.
        concerns: The `Concern`s, as bits.
        flat_direction: Where Laplace's Hessian failed, in conditional sds.
    """

    gaussian: Factored
    elbo: Array
    paths: PathRecord
    status: Array
    concerns: Array
    sample: Sample | None
    log_evidence: Array | None
    flat_direction: Array | None = None

    @property
    def centre(self) -> Array:
        """A point in the bulk."""
        return self.gaussian.mean

    def checked(self, ops: Ops, status: Array) -> Outcome:
        """Take in the first calls' status. A failure's draws become NaN."""
        xp, sample = ops.xp, self.sample
        status = xp.where(status == 0, self.status, status)
        failed = status != 0
        if sample is not None and not ops.surely(~failed):
            draws = xp.where(failed[..., None, None], math.nan, sample.draws)
            sample = sample._replace(draws=draws)
        concerns = xp.where(failed, self.concerns | int(Concern.FAILED), self.concerns)
        return self._replace(status=status, concerns=concerns, sample=sample)
