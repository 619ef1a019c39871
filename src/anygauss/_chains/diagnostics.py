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

_ELEMENTS_AT_ONCE = 2**18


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


def _diagnose(x: Array) -> Array:
    """Take `[quantities, chains, draws]`."""
    halves, flat = _split(x), x.reshape(len(x), -1)
    low, high = np.quantile(np.sort(flat), [0.05, 0.95], axis=1)[..., None, None]
    middle = np.median(halves.reshape(len(x), -1), axis=1)[:, None, None]
    bulk, folded = _rank_normalise(halves), _rank_normalise(np.abs(halves - middle))
    tail = np.minimum(_ess(1.0 * (halves <= low)), _ess(1.0 * (halves <= high)))
    error = flat.std(axis=1, ddof=1) / np.sqrt(_ess(halves))
    figures = np.array(
        [np.maximum(_r_hat(bulk), _r_hat(folded)), _ess(bulk), tail, error]
    )
    return np.where(np.isfinite(flat).all(axis=1), figures, math.nan)


def _split(x: Array) -> Array:
    half = x.shape[-1] // 2
    return np.concatenate([x[..., :half], x[..., -half:]], axis=-2)


def _rank_normalise(x: Array) -> Array:
    """Replace draws by the normal quantiles of their ranks. Ties share their mean rank."""
    flat = x.reshape(len(x), -1)
    order, places = np.argsort(flat), np.arange(flat.shape[1])
    ordered = np.take_along_axis(flat, order, axis=1)
    new = np.ones(flat.shape, bool)
    new[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    first = np.maximum.accumulate(places * new, axis=1)
    ends = np.where(np.roll(new, -1, axis=1), places, len(places))
    last = np.minimum.accumulate(ends[:, ::-1], axis=1)[:, ::-1]
    scores = np.empty(flat.shape)
    np.put_along_axis(scores, order, _normal_scores(len(places))[first + last], axis=1)
    return scores.reshape(x.shape)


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
