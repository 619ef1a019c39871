"""`Weighted`: draws with importance weights."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from anygauss import _arguments, _limits
from anygauss._backend.ops import Ops, ops_of
from anygauss._backend.protocol import Array, Container, Tree
from anygauss._backend.random import Randomness, Stream
from anygauss._backend.registry import arrays_in, backend_of
from anygauss._distributions import resampling
from anygauss._distributions.smoothing import psis, read_log_weights
from anygauss._inference.finish import least_ess
from anygauss._inference.outcome import ConcernKind
from anygauss._positions.layout import (
    is_number_list,
    labelled_arrays,
    locate,
    type_name,
)
from anygauss._positions.skeleton import Skeleton, take_arrays
from anygauss._results.summary import Summary, summarise_weighted
from anygauss._results.verdict import Concern, Evidence, describe


class _Arrays(NamedTuple):
    """The draws' leaves, their weights, and the weights as they were before smoothing."""

    leaves: list[Array]
    log_weights: Array
    raw: Array


class _Static(NamedTuple):
    """The draws' structure; and the verdict of the fit that they are from, if any."""

    draws: Skeleton
    verdict: str | None = None


class Weighted(Container):
    """Draws with log importance weights.

    Args:
        draws: An array, or a structure of them, with a leading axis of n.
        log_weights: `[n]`. -inf is a weight of zero.

    Raises:
        ValueError: If the lengths differ, or the weights are NaN, +inf or all zero.
    """

    _static: _Static
    _arrays: _Arrays

    def __init__(self, draws: Tree, log_weights: Any) -> None:
        first = next(arrays_in(draws), None)
        if first is not None and isinstance(log_weights, list | tuple):
            backend = backend_of(first)
            log_weights = backend.array(log_weights, None, backend.device_of(first))
        ops, log_weights = read_log_weights(log_weights)
        if log_weights.ndim != 1:
            raise ValueError(f"log_weights must be [n], got {tuple(log_weights.shape)}")
        backend, rows = ops.backend, log_weights.shape[0]
        leaves, structure = backend.flatten(draws, is_number_list)
        leaves = [ops.array(x) if is_number_list(x) else x for x in leaves]
        leaves, skeleton = take_arrays(backend, backend.unflatten(structure, leaves))
        if not leaves:
            raise TypeError(f"draws must hold arrays, got {type_name(draws)}")
        for gap, leaf in zip(skeleton.gaps, leaves, strict=True):
            if not backend.owns(leaf) or tuple(leaf.shape[:1]) != (rows,):
                raise ValueError(
                    f"{locate('draws', backend.paths(structure)[gap])} must be a"
                    f" {backend.name} array with a row for each of the {rows} log_weights;"
                    f" got a {type_name(leaf)} of shape {tuple(leaf.shape)}"
                )
        self._static = _Static(skeleton)
        self._arrays = _Arrays(leaves, log_weights, log_weights)

    @classmethod
    def _unchecked(
        cls, draws: Tree, log_weights: Array, verdict: str | None = None
    ) -> Weighted:
        leaves, skeleton = take_arrays(backend_of(log_weights), draws)
        return cls._assemble(
            _Static(skeleton, verdict), _Arrays(leaves, log_weights, log_weights)
        )

    @property
    def draws(self) -> Tree:
        """The draws, with a leading axis of n."""
        return self._static.draws.fill(self._ops.backend, self._arrays.leaves)

    @property
    def log_weights(self) -> Array:
        """Their log weights, `[n]`."""
        return self._arrays.log_weights

    @property
    def log_evidence(self) -> Array:
        """The log of the mean raw weight, which smoothing leaves alone."""
        return self._ops.backend.call(resampling.log_mean, self._ops, self._arrays.raw)

    def smooth(self) -> Weighted:
        """Give the same draws with Pareto-smoothed, normalised weights."""
        smoothed = psis(self._arrays.raw).log_weights
        return self._assemble(self._static, self._arrays._replace(log_weights=smoothed))

    def resample(self, n: int, *, rng: Any = None, replace: bool = True) -> Tree:
        """Give `n` equally weighted draws in random order, by the weights as they are.

        Without replacement, raises `ValueError` if fewer than `n` have any weight.
        """
        n, backend = _arguments.count("n", n), self._ops.backend
        size = sum(math.prod(leaf.shape[1:]) for leaf in self._arrays.leaves)
        _limits.require_rows("n", n, size)
        if not replace and backend.is_concrete(self.log_weights):
            available = np.isfinite(backend.to_numpy(self.log_weights)).sum(-1).min()
            if n > available:
                raise ValueError(
                    f"n is {n}, but only {available} draws have positive weight"
                )
        static = self._ops, n, bool(replace)
        with backend.scope(self._ops.device):
            leaves = backend.call(_resample, static, self._arrays, backend.seed(rng))
        return self._static.draws.fill(backend, leaves)

    def summary(self) -> Summary:
        """Summarise each element under the smoothed weights. A fit's keeps its verdict."""
        backend, result = self._ops.backend, psis(self._arrays.raw)
        weights = np.exp(backend.to_numpy(result.log_weights))
        if weights.ndim > 1:
            raise ValueError(
                "these are several data sets' draws: take result[i].weighted"
            )
        k, ess, rows = float(result.pareto_k), float(result.ess), len(weights)
        doubts = {
            ConcernKind.HEAVY_TAIL: not result.reliable,
            ConcernKind.LOW_ESS: ess < least_ess(rows),
        }
        concerns = tuple(Concern(kind) for kind, holds in doubts.items() if holds)
        verdict = self._static.verdict or describe(
            concerns, Evidence(k, ess, rows, ess)
        )
        return summarise_weighted(
            labelled_arrays(backend, self.draws), weights, k, ess, verdict
        )

    def __repr__(self) -> str:
        return f"Weighted({self.log_weights.shape[-1]} draws)"

    @property
    def _ops(self) -> Ops:
        return ops_of(self.log_weights)


def _resample(static: tuple[Ops, int, bool], arrays: _Arrays, seed: Any) -> list[Array]:
    (ops, n, replace), log_weights = static, arrays.log_weights
    shape = (*log_weights.shape[:-1], n if replace else log_weights.shape[-1])
    uniforms = Randomness(ops, seed).uniform(Stream.RESAMPLE, shape)
    if replace:
        chosen = resampling.systematic(ops, log_weights, uniforms)
    else:
        chosen = resampling.without_replacement(ops, log_weights, uniforms, n)
    return ops.take(arrays.leaves, chosen)
