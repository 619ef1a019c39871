"""Confining angles to one turn, without a wall for the algorithms to run into.

An angle's density repeats along the real line. It is multiplied by a window
w(δ) = σ((δ + ½)/s) − σ((δ − ½)/s), where δ counts turns from a centre and σ is the
logistic function. The windows of all whole turns telescope to 1, so wrapped draws and
the evidence are exactly those of one turn, wherever the centre is.
"""

from __future__ import annotations

from typing import NamedTuple

from anygauss._backend.ops import Ops
from anygauss._backend.protocol import Array

_SOFTNESS = 0.04
"""s, in turns: level to 10⁻⁵ at the centre, yet no steeper than a chain can follow."""


class Turns(NamedTuple):
    """The window of each coordinate.

    Attributes:
        frequency: One over the length of a turn, `[d]`; 0 for other coordinates.
        centre: `[*batch_shape, d]`.
    """

    frequency: Array
    centre: Array


def log_window(ops: Ops, turns: Turns, theta: Array) -> tuple[Array, Array]:
    """Give the log window of `[*batch_shape, n, d]` rows, and its gradient."""
    xp, rate = ops.xp, turns.frequency / _SOFTNESS
    offset, half = (theta - turns.centre[..., None, :]) * rate, 0.5 / _SOFTNESS
    zero = xp.zeros_like(offset)
    # σ(a) − σ(b) = σ(a) σ(−b) (1 − e^(b − a)), and the last factor is 1 to 10⁻¹⁰.
    terms = xp.logaddexp(zero, -offset - half) + xp.logaddexp(zero, offset - half)
    slopes = xp.tanh((offset + half) / 2) + xp.tanh((offset - half) / 2)
    return -xp.sum(xp.where(rate > 0, terms, 0.0), axis=-1), -rate * slopes / 2


def nearest(ops: Ops, turns: Turns, theta: Array) -> Array:
    """Move each angle of `[*batch_shape, n, d]` rows into the turn around the centre."""
    xp, frequency = ops.xp, turns.frequency
    whole = xp.round((theta - turns.centre[..., None, :]) * frequency)
    return theta - whole / xp.where(frequency > 0, frequency, 1.0)
