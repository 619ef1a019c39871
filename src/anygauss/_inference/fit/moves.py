"""Stage 5, where the weights are poor: Hamiltonian moves of the resampled draws.

Moves leave the posterior as it is, and carry draws towards it (resample-move; Gilks and
Berzuini 2001). The Gaussian's part of the dynamics is an exact rotation, so the step
is limited only by how far the posterior departs from it (Shahbaba et al. 2014). Chains
also go where no proposal went, which makes them a check on the weights.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from anygauss._backend.protocol import Array
from anygauss._density.problem import Problem, Stream
from anygauss._distributions import factored
from anygauss._inference.fit.weigh import Batch, leading

_WARM_UP, _KEPT = 15, 25
_FEWEST_LEAPS, _MOST_LEAPS = 4, 12
_BUDGET = 29
"""Evaluations for each draw that the whole fit should stay within."""

_FEWEST_CHAINS = 32
_ACCEPTANCE = 0.75
_LARGEST_ANGLE = 0.35


class _Particles(NamedTuple):
    """Chains in the whitened frame, with the target's value and score there."""

    z: Array
    value: Array
    score: Array


def move(
    problem: Problem, batch: Batch, chosen: Array, wanted: Array
) -> tuple[Array, Array]:
    """Give as many draws as rows were `chosen`, and whether they belie the weights."""
    ops, xp, lead, dim = problem.ops, problem.xp, problem.lead, problem.dim
    draws, rows = chosen.shape[-1], batch.log_weights.shape[-1]
    chains = max(-(-draws // _KEPT), _FEWEST_CHAINS)
    starts = xp.take(chosen, ops.arange(chains) % draws, axis=-1)
    # Each chain is centred on its own mode. All borrow the heaviest one's shape.
    slots = batch.mixture.owners.shape[-1]
    owners = ops.take(batch.mixture.owners, starts // -(-rows // slots))
    centres = ops.take(batch.mixture.components.mean, owners)
    g = leading(problem, batch.mixture)
    g = g._replace(mean=xp.zeros_like(g.mean))
    scale = factored.conditional_scale(ops, g)[..., None, :]

    spent = problem.density.evaluations.density + problem.density.evaluations.gradient
    left = ops.full(lead, _BUDGET * _KEPT * chains) - ops.real(
        ops.counter(lead) + spent
    )
    leaps = ops.clip(left / (chains * (_WARM_UP + _KEPT)), _FEWEST_LEAPS, _MOST_LEAPS)
    leaps = xp.floor(xp.min(xp.where(wanted, leaps, _MOST_LEAPS)))

    def at(z: Array) -> _Particles:
        theta = centres + factored.color(g, z)
        value, gradient = problem.density.slope_at_scale(
            theta, scale, wanted[..., None]
        )
        return _Particles(z, value, factored.whiten_gradient(g, gradient))

    def transition(state: tuple[_Particles, Array], index: Any) -> tuple[Any, Array]:
        here, angle = state
        momentum = problem.random.normal(Stream.MOMENTUM, (*lead, chains, dim), index)
        uniforms = problem.random.uniform(Stream.ACCEPT, (2, *lead, chains), index)
        # Varied steps break resonances, and let chains out of tight corners.
        angles = angle[..., None] * 2 ** (1 - 2 * uniforms[0, ...])
        # The first pass only evaluates the starts, which spares a call site.
        begun = xp.minimum(ops.full((), 1.0), index)
        there, final = _trajectory(
            problem, at, here, momentum, begun * angles[..., None], begun * leaps
        )
        kinetic = (ops.dot(momentum, momentum) - ops.dot(final, final)) / 2
        log_ratio = xp.minimum(there.value - here.value + kinetic, 0.0)
        chance = ops.finite(xp.exp(log_ratio))
        here = ops.select(uniforms[1, ...] < chance, there, here)
        excess = xp.sum(chance, axis=-1) / chains - _ACCEPTANCE
        angle = angle * xp.exp(
            excess * ops.clip(ops.full((), _WARM_UP) - index, 0.0, 1.0)
        )
        return (here, xp.minimum(angle, _LARGEST_ANGLE)), here.z

    z = factored.whiten(g, ops.take(batch.theta, starts) - centres)
    state = (
        _Particles(z, ops.full((*lead, chains), -math.inf), -z),
        ops.full(lead, 0.15),
    )
    _, history = problem.scan(transition, state, _WARM_UP + _KEPT)
    theta = centres + factored.color(g, history[_WARM_UP:, ...])
    belied = _belies(problem, batch, theta, centres)

    flat = xp.reshape(xp.moveaxis(theta, 0, len(lead)), (*lead, _KEPT * chains, dim))
    uniforms = problem.random.uniform(Stream.RESAMPLE, (*lead, _KEPT * chains), 1)
    return ops.take(flat, xp.argsort(uniforms, axis=-1)[..., :draws]), belied


def _trajectory(
    problem: Problem,
    at: Any,
    start: _Particles,
    momentum: Array,
    angle: Array,
    leaps: Array,
) -> tuple[_Particles, Array]:
    cos, sin = problem.xp.cos(angle), problem.xp.sin(angle)

    def leap(state: tuple[_Particles, Array, Any]) -> tuple[_Particles, Array, Any]:
        here, momentum, taken = state
        momentum = momentum + angle / 2 * (here.score + here.z)
        there = at(cos * here.z + sin * momentum)
        momentum = cos * momentum - sin * here.z
        return there, momentum + angle / 2 * (there.score + there.z), taken + 1

    leaps = problem.known(problem.xp.maximum(leaps, 1.0))
    return problem.loop(lambda state: state[2] < leaps, leap, (start, momentum, 0))[:2]


def _belies(problem: Problem, batch: Batch, theta: Array, centres: Array) -> Array:
    """Say whether `[kept, ..., chains, d]` states disagree with the weights, or stick."""
    xp, chains = problem.xp, theta.shape[-2]
    weights = xp.exp(batch.smoothed.log_weights)[..., None, :]
    mean = weights @ batch.theta
    variance = (weights @ (batch.theta - mean) ** 2)[..., 0, :]

    def average(states: Array) -> Array:
        return xp.sum(xp.sum(states, axis=0), axis=-2) / (_KEPT * chains)

    shift, square = average(theta - mean), average((theta - mean) ** 2)
    own = theta - centres
    within = average((own - xp.sum(own, axis=0) / _KEPT) ** 2)
    total = average((own - average(own)[..., None, :]) ** 2)
    drifted = (shift**2 > 0.4**2 * variance) | (square > 2 * variance)
    return xp.any(drifted | (within < 0.55 * total), axis=-1)
