"""R-hat, effective sample sizes and standard errors (Vehtari et al. 2021), as in ArviZ.

All take `[chains, draws, quantities]`, and give one figure for each quantity.
"""

from __future__ import annotations

import math
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from anygauss._backend.protocol import Array

_ELEMENTS_AT_ONCE = 2**16


class Diagnostics(NamedTuple):
    """The split, rank-normalised R-hat, the two effective sizes, and the mean's error."""

    r_hat: Array
    ess_bulk: Array
    ess_tail: Array
    mcse_mean: Array

    @property
    def ess(self) -> Array:
        """The lesser of the bulk's and the tails'."""
        return np.minimum(self.ess_bulk, self.ess_tail)


def diagnose(chains: Array) -> Diagnostics:
    """Give all four. They are NaN for chains of fewer than four draws."""
    count, draws, quantities = chains.shape
    if draws < 4 or not quantities:
        return Diagnostics(*np.full((4, quantities), math.nan))
    size = max(_ELEMENTS_AT_ONCE // (count * draws), 1)
    blocks = (
        np.moveaxis(chains[..., i : i + size], -1, 0)
        for i in range(0, quantities, size)
    )
    with np.errstate(all="ignore"):
        figures = [_diagnose(np.ascontiguousarray(block, float)) for block in blocks]
    return Diagnostics(*np.concatenate(figures, axis=1))


def effective_size(chains: Array) -> Array:
    """Give the effective size for the mean of `[..., chains, draws]`."""
    return _ess(_split(chains))


def quantiles(rows: Array, levels: tuple[float, ...]) -> Array:
    """Give `[levels, m]` quantiles of `[m, n]` rows. A sort is faster than `np.quantile`."""
    ordered, places = np.sort(rows), np.multiply(levels, rows.shape[1] - 1)
    below = ordered[:, np.floor(places).astype(int)]
    above = ordered[:, np.ceil(places).astype(int)]
    return (below + (above - below) * (places % 1)).T


def _diagnose(x: Array) -> Array:
    """Take `[quantities, chains, draws]`."""
    halves, flat = _split(x), x.reshape(len(x), -1)
    low, high = quantiles(flat, (0.05, 0.95))[..., None, None]
    bulk, middle = _rank_normalise(halves)
    folded, _ = _rank_normalise(np.abs(halves - middle))
    tail = np.minimum(_ess(1.0 * (halves <= low)), _ess(1.0 * (halves <= high)))
    error = flat.std(axis=1, ddof=1) / np.sqrt(_ess(halves))
    figures = np.array(
        [np.maximum(_r_hat(bulk), _r_hat(folded)), _ess(bulk), tail, error]
    )
    return np.where(np.isfinite(flat).all(axis=1), figures, math.nan)


def _split(x: Array) -> Array:
    half = x.shape[-1] // 2
    return np.concatenate([x[..., :half], x[..., -half:]], axis=-2)


def _rank_normalise(x: Array) -> tuple[Array, Array]:
    """Give the normal quantiles of the draws' ranks, and the median. Ties share a rank."""
    flat = x.reshape(len(x), -1)
    size = flat.shape[1]
    order = (np.argsort(flat) + size * np.arange(len(x))[:, None]).ravel()
    ordered = flat.ravel()[order]
    # Each run of equal draws has a first and a last place, whose sum is twice its rank.
    new = np.ones(len(order), bool)
    new[1:] = ordered[1:] != ordered[:-1]
    new[::size] = True
    (firsts,) = np.nonzero(new)
    lengths = np.diff(firsts, append=len(order))
    ranks = 2 * (firsts % size) + lengths - 1
    scores = np.empty(len(order))
    scores[order] = np.repeat(_normal_scores(size)[ranks], lengths)
    middle = ordered.reshape(flat.shape)[:, size // 2 - 1 : size // 2 + 1].mean(axis=1)
    return scores.reshape(x.shape), middle[:, None, None]


@lru_cache(maxsize=8)
def _normal_scores(total: int) -> Array:
    """Give Blom's score of each whole and half rank."""
    levels = (np.arange(2 * total - 1) / 2 + 1 - 3 / 8) / (total + 1 / 4)
    return np.array(list(map(NormalDist().inv_cdf, levels.tolist())))


def _r_hat(x: Array) -> Array:
    draws, within = x.shape[-1], x.var(axis=-1, ddof=1).mean(axis=-1)
    return np.sqrt((draws - 1) / draws + x.mean(axis=-1).var(axis=-1, ddof=1) / within)


def _ess(x: Array) -> Array:
    """Sum the autocorrelations by Geyer's initial monotone sequence."""
    chains, draws = x.shape[-2:]
    means = x.mean(axis=-1, keepdims=True)
    spectrum = np.fft.rfft(x - means, 2 ** math.ceil(math.log2(2 * draws)))
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=-2)
    covariance = np.fft.irfft(power)[..., :draws] / draws
    within = covariance[..., :1] * draws / (draws - 1)
    total = covariance[..., :1] + means.var(axis=-2, ddof=1)
    correlation = 1 - (within - covariance) / total
    correlation[..., 0] = 1

    usable = max((draws - 1) // 2, 1)
    even = correlation[..., 0 : 2 * usable : 2]
    pairs = even + correlation[..., 1 : 2 * usable : 2]
    # The sum stops before the first pair that is not positive, or else the last one.
    stops = ~(pairs > 0)
    stops[..., -1] = True
    stop = np.argmax(stops, axis=-1, keepdims=True)
    kept = np.where(np.arange(usable) < stop, np.minimum.accumulate(pairs, axis=-1), 0)
    last_even, last_pair = (
        np.take_along_axis(a, stop, axis=-1)[..., 0] for a in (even, pairs)
    )
    time = (
        2 * kept.sum(axis=-1)
        - 1
        + np.where((last_even > 0) | (last_pair >= 0), last_even, 0)
    )
    size = chains * draws / np.maximum(time, 1 / math.log10(chains * draws))
    return np.where(total[..., 0] > 0, size, chains * draws)
