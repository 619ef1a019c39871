"""Cutting a posterior with several modes into pieces that add up to it exactly.

Piece k is the density times rₖ, the responsibility of Gaussian k in the modes' mixture.
The rₖ sum to 1, so it does not matter whether modes overlap, or how well the Gaussians
fit. Each piece has one mode, its own chains, and its own estimate of its mass.
"""

from __future__ import annotations

from typing import NamedTuple

from anygauss._backend.ops import Ops
from anygauss._backend.protocol import Array
from anygauss._distributions import factored
from anygauss._distributions.factored import Factored


class Piece(NamedTuple):
    """The modes' Gaussians `[c]`, with the piece's own first, and their log masses."""

    components: Factored
    log_mass: Array


def log_share(ops: Ops, piece: Piece, theta: Array) -> tuple[Array, Array]:
    """Give log r at `[n, d]` rows, and its gradient."""
    xp, g = ops.xp, piece.components
    z = factored.whiten(g, theta)
    heights = piece.log_mass - factored.log_det(ops, g)
    terms = heights[:, None] - ops.dot(z, z) / 2
    shares = terms - ops.logsumexp(terms, axis=0)
    scores = -factored.stretch(g, z, -0.5) / g.scale[:, None, :]
    mean_score = xp.sum(xp.exp(shares)[..., None] * scores, axis=0)
    return shares[0, :], scores[0, ...] - mean_score
