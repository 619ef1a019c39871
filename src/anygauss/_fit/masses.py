"""Weighing the pieces of a posterior that chains have sampled."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from anygauss._backend.protocol import Array
from anygauss._chains import bridge
from anygauss._chains.adaptation import Chains
from anygauss._density.problem import Problem
from anygauss._distributions import resampling
from anygauss._distributions.factored import HALF_LOG_2PI
from anygauss._inference.proposals import Batch

_SHARE_ERROR = 0.025
"""The standard error allowed in a mode's share: that of 400 independent draws."""


class Masses(NamedTuple):
    """The log evidence with its standard error, and each piece's share.

    Attributes:
        certain: Whether the shares are known well enough.
        heaviest: The proposals that measured the heaviest piece.
    """

    log_evidence: Array
    error: float
    shares: Array
    certain: bool
    heaviest: Batch


class _Mass(NamedTuple):
    """A piece's log evidence, with the proposals that measured it."""

    log_evidence: float
    error: float
    batch: Batch


def measure(problem: Problem, groups: list[Chains], rows: int) -> Masses:
    """Bridge each piece's chains to so many draws of its flow."""
    logs, errors, batches = zip(
        *(_measure(problem, c, rows) for c in groups), strict=True
    )
    log_evidence = problem.host.logsumexp(np.array(logs))
    shares = np.exp(logs - log_evidence)
    # The shares' standard errors follow by the delta method.
    slopes = np.diag(shares) - np.outer(shares, shares)
    share_errors = np.sqrt(slopes**2 @ np.minimum(errors, 10.0) ** 2)
    return Masses(
        log_evidence,
        math.hypot(*(shares * errors)[shares > 0]),
        shares,
        bool(share_errors.max() < _SHARE_ERROR),
        batches[int(np.argmax(shares))],
    )


def _measure(problem: Problem, chains: Chains, rows: int) -> _Mass:
    ledger, size = problem.ledger, max(2**23 // problem.dim, 25)
    rejected, raised = ledger.rejected, ledger.raised
    parts = [
        problem.run_from_host(
            bridge.propose, min(size, rows), chains.geometry, problem.new_index()
        )
        for _ in range(-(-rows // size))
    ]
    theta, ratios = problem.host.join(parts, 0)
    by_exception = (
        np.mean(ratios == -math.inf)
        * int(ledger.raised - raised)
        / max(int(ledger.rejected - rejected), 1)
    )
    at_chains = chains.history.ratios() + problem.dim * HALF_LOG_2PI
    batch = Batch(theta, ratios, np.asarray(by_exception))
    if chains.settled:
        return _Mass(*bridge.bridge(at_chains, ratios), batch)
    # The states' ratios are to earlier flows, so the proposals must do alone.
    evidence = max(
        float(resampling.log_mean(problem.host, ratios)), float(at_chains.min())
    )
    return _Mass(evidence, math.inf, batch)
