"""More rows from a finished fit: new draws of its Gaussian, or a choice among its draws."""

from __future__ import annotations

from typing import Any

from anygauss import _arguments, _limits
from anygauss._backend.ops import Ops
from anygauss._backend.protocol import Array
from anygauss._backend.random import Randomness, Stream
from anygauss._distributions import factored, resampling
from anygauss._inference.outcome import Outcome
from anygauss._positions.layout import Layout
from anygauss._results.scalars import plain


def run(layout: Layout, program: Any, outcome: Outcome, n: int, rng: Any) -> Array:
    """Call one of the programs below. Raises `ValueError` if it has fewer than `n` to give."""
    n, ops = _arguments.count("n", n), layout.ops
    _limits.require_rows("n", n, layout.dim)
    with ops.backend.scope(ops.device):
        result, available = ops.backend.call(
            program, (ops, n), outcome, ops.backend.seed(rng)
        )
    if (
        isinstance(available := plain(ops.backend, available, int), int)
        and available < n
    ):
        raise ValueError(
            f"n is {n}, but only {available} of the draws are distinct."
            " Ask the fit for more draws, or use sample(n)."
        )
    return result


def gaussian_rows(
    static: tuple[Ops, int], outcome: Outcome, seed: Any
) -> tuple[Array, int]:
    """Draw `[..., n, d]` from the Gaussian."""
    (ops, n), (*batch_shape, dim) = static, outcome.gaussian.mean.shape
    normals = Randomness(ops, seed).normal(Stream.SAMPLE, (*batch_shape, n, dim))
    return factored.color(outcome.gaussian, normals), n


def distinct_places(
    static: tuple[Ops, int], outcome: Any, seed: Any
) -> tuple[Array, Array]:
    """Index n distinct draws, `[..., n]`."""
    (ops, n), draws = static, outcome.sample.draws
    uniforms = Randomness(ops, seed).uniform(Stream.RESAMPLE, tuple(draws.shape[:-1]))
    return resampling.distinct(ops, draws, uniforms, n)
