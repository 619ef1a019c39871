"""Hamiltonian transitions of several chains in lock step, in whitened coordinates.

The integrator is leapfrog with a drift of sin h and kicks of tan(h/2). For a standard
normal that is an exact rotation by the step size h, so only the target's departure from
its Gaussian limits the step.

A trajectory whose energy strays is tried again with a quarter of the step size. The retry
stands only if the coarser attempts would also fail on the way back from its end, which
keeps the transition reversible (delayed rejection; Modi, Barnett and Carpenter 2024).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from anygauss._backend.ops import Ops
from anygauss._backend.protocol import Array
from anygauss._backend.random import Stream
from anygauss._chains import flow as flows
from anygauss._chains.flow import Flow
from anygauss._chains.pieces import Piece, log_share
from anygauss._density.problem import Problem
from anygauss._tuning import ENERGY_RANGE, RETRIES

LARGEST_STEP = 1.0
"""In radians: two steps then make a quarter turn, even when the step is jittered down."""


class Geometry(NamedTuple):
    """What the chains sample, and in which coordinates.

    Attributes:
        scale: The position's conditional sds, for difference steps.
        piece: Their part of a posterior with several modes, or `None` for all of it.
    """

    flow: Flow
    scale: Array
    piece: Piece | None


class State(NamedTuple):
    """Chains at `[chains, d]` points.

    Attributes:
        log_density, score: The target's, pulled back to z.
        theta, gradient: The position, and the target's gradient there.
    """

    z: Array
    log_density: Array
    score: Array
    theta: Array
    gradient: Array


class Tuning(NamedTuple):
    """The scalars that set a block's trajectories.

    Attributes:
        length: The mean integration time.
        rate: How fast the step size follows the `acceptance`. With 0 it is fixed.
    """

    step_size: Array
    length: Array
    most_steps: Array
    acceptance: Array
    rate: Array


class Record(NamedTuple):
    """What each transition of a block gave, `[transitions, chains]`.

    Attributes:
        log_ratio: The log density over the flow's own, but for (d/2) log 2π.
    """

    theta: Array
    gradient: Array
    log_ratio: Array
    diverging: Array


class Jumps(NamedTuple):
    """Sums over a block, for each coordinate of z and its square, from which the length is learnt.

    Attributes:
        squared: The squared jumps.
        growth: Their derivatives in the log of the integration time.
        first, second: The quantities, and their squares.
    """

    squared: Array
    growth: Array
    first: Array
    second: Array


class Block(NamedTuple):
    """The result of `transitions`."""

    state: State
    step_size: Array
    record: Record
    jumps: Jumps


class _Trajectory(NamedTuple):
    """Attributes: `sound` while the energy has stayed within `ENERGY_RANGE`."""

    state: State
    momentum: Array
    energy: Array
    lowest: Array
    highest: Array
    sound: Array
    steps: Any


def evaluate(
    problem: Problem, active: Array | None, geometry: Geometry, z: Array
) -> State:
    """Give the state at `[chains, d]` whitened points."""
    ops = problem.ops
    pushed = flows.push(ops, geometry.flow, z)
    theta = pushed.theta
    value, gradient, _ = problem.density.value_and_grad_at_scale(
        theta, geometry.scale, active
    )
    if geometry.piece is not None:
        share, slope = log_share(ops, geometry.piece, theta)
        value, gradient = value + share, gradient + slope
    score = flows.pull(ops, geometry.flow, pushed, gradient)
    return State(z, value + pushed.log_det, score, theta, gradient)


def transitions(
    problem: Problem,
    settings: tuple[int, bool],
    geometry: Geometry,
    state: State,
    tuning: Tuning,
    index: Any,
) -> Block:
    """Take `settings[0]` transitions, with the random numbers of block `index`.

    The jumps are summed only if `settings[1]`.
    """
    count, adapting = settings
    ops, xp, (chains, dim) = problem.ops, problem.xp, state.z.shape
    momenta = problem.random.normal(Stream.MOMENTUM, (count, chains, dim), index)
    uniforms = problem.random.uniform(Stream.ACCEPT, (count, 3, chains), index)
    everyone = ops.flags((chains,), True)

    def transition(carried: tuple[State, Array, Jumps], i: Any) -> tuple[Any, Record]:
        (here, step_size, jumps), momentum = carried, momenta[i, ...]
        # Varied steps and lengths break resonances.
        step_sizes = step_size * (0.7 + 0.6 * uniforms[i, 0, :])
        steps = xp.round(tuning.length * (0.5 + uniforms[i, 1, 0]) / step_size)
        steps = ops.clip(steps, 1.0, tuning.most_steps)

        def attempt(
            start: State, momentum: Array, level: Any, active: Array
        ) -> _Trajectory:
            finer = 2.0**level
            return _integrate(
                problem,
                geometry,
                start,
                momentum,
                step_sizes / finer**2,
                steps * finer,
                active,
            )

        end = attempt(here, momentum, 0, everyone)
        start_energy = ops.dot(momentum, momentum) / 2 - here.log_density

        def accept_probability(end: _Trajectory) -> Array:
            return xp.where(
                end.sound, xp.exp(xp.minimum(start_energy - end.energy, 0.0)), 0.0
            )

        # Leaving the support is no fault of the step size.
        inside = ops.as_float(end.highest < math.inf)
        excess = ops.mean(
            inside * (accept_probability(end) - tuning.acceptance) - 0.1 * (1 - inside)
        )
        step_size = xp.minimum(step_size * xp.exp(tuning.rate * excess), LARGEST_STEP)
        diverging = ~end.sound
        if not ops.known_all_true(end.sound):
            end, diverging = _retry(problem, attempt, here, momentum, end)

        there = ops.select(uniforms[i, 2, :] < accept_probability(end), end.state, here)
        if adapting:
            speed = (
                ops.replace_nonfinite(end.momentum) * (2 * steps * step_sizes)[:, None]
            )
            jumps = _add_jumps(ops, jumps, here.z, there.z, speed)
        log_ratio = there.log_density + ops.dot(there.z, there.z) / 2
        return (there, step_size, jumps), Record(
            there.theta, there.gradient, log_ratio, diverging
        )

    start = state, tuning.step_size, Jumps(*[ops.full((2 * dim,), 0.0)] * 4)
    (state, step_size, jumps), record = problem.scan(transition, start, count)
    return Block(state, step_size, record, jumps)


def _add_jumps(ops: Ops, jumps: Jumps, old: Array, new: Array, speed: Array) -> Jumps:
    """Count transitions in. `speed` is twice the final momentum times the time taken."""
    xp = ops.xp
    old, new, speed = (
        xp.concat(pair, axis=-1)
        for pair in ((old, old * old), (new, new * new), (speed, 2 * new * speed))
    )
    terms = (new - old) ** 2, (new - old) * speed, new, new * new
    return Jumps(
        *(
            total + xp.sum(term, axis=0)
            for total, term in zip(jumps, terms, strict=True)
        )
    )


def _integrate(
    problem: Problem,
    geometry: Geometry,
    start: State,
    momentum: Array,
    step_sizes: Array,
    steps: Array,
    active: Array,
) -> _Trajectory:
    """Follow the active chains for `steps`, dropping each as soon as its energy strays."""
    ops, xp = problem.ops, problem.xp
    kick, drift = xp.tan(step_sizes / 2)[:, None], xp.sin(step_sizes)[:, None]

    def leapfrog(t: _Trajectory) -> _Trajectory:
        momentum = t.momentum + kick * t.state.score
        state = evaluate(problem, t.sound, geometry, t.state.z + drift * momentum)
        momentum = momentum + kick * state.score
        energy = ops.dot(momentum, momentum) / 2 - state.log_density
        highest = xp.where(t.sound, xp.maximum(t.highest, energy), t.highest)
        lowest = xp.minimum(t.lowest, energy)
        # The range is the same both ways along a trajectory, as delayed rejection needs.
        sound = t.sound & (highest - lowest < ENERGY_RANGE)
        return _Trajectory(state, momentum, energy, lowest, highest, sound, t.steps + 1)

    energy = ops.dot(momentum, momentum) / 2 - start.log_density
    first = _Trajectory(start, momentum, energy, energy, energy, active, 0)
    return problem.loop(
        lambda t: t.sound & (t.steps < steps), leapfrog, first
    )._replace(steps=None)


def _retry(
    problem: Problem,
    attempt: Callable[[State, Array, Any, Array], _Trajectory],
    here: State,
    momentum: Array,
    first: _Trajectory,
) -> tuple[_Trajectory, Array]:
    """Try the failed trajectories at finer steps. Also marks those that diverge at all."""

    def finer(
        carried: tuple[_Trajectory, Array, Any],
    ) -> tuple[_Trajectory, Array, Any]:
        best, failing, level = carried
        end = attempt(here, momentum, level, failing)

        def look_back(ghost: tuple[Array, Any]) -> tuple[Array, Any]:
            stands, coarser = ghost
            return stands & ~attempt(
                end.state, -end.momentum, coarser, stands
            ).sound, coarser + 1

        stands, _ = problem.loop(
            lambda g: g[0] & (g[1] < level), look_back, (end.sound, 0)
        )
        best = problem.ops.select(failing, end._replace(sound=stands), best)
        return best, failing & ~end.sound, level + 1

    end, failing, _ = problem.loop(
        lambda c: c[1] & (c[2] <= RETRIES), finer, (first, ~first.sound, 1)
    )
    return end, failing & (end.highest < math.inf)
