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


class Plan(NamedTuple):
    """How many transitions a block has, and whether they adapt and sum their jumps."""

    transitions: int
    adapting: bool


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
    """Chains under way.

    Attributes:
        start, energy, lowest, highest: Their first energy, their last, and its extremes.
        sound: Whether those have stayed within `ENERGY_RANGE`.
    """

    state: State
    momentum: Array
    start: Array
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
    plan: Plan,
    geometry: Geometry,
    state: State,
    tuning: Tuning,
    index: Any,
) -> Block:
    """Take a block of transitions, with the random numbers of block `index`."""
    ops, xp, (chains, dim) = problem.ops, problem.xp, state.z.shape
    momenta = problem.random.normal(
        Stream.MOMENTUM, (plan.transitions, chains, dim), index
    )
    uniforms = problem.random.uniform(
        Stream.ACCEPT, (plan.transitions, 3, chains), index
    )
    # Varied steps and lengths break resonances.
    jitters = 0.7 + 0.6 * uniforms[:, 0, :]
    lengths = tuning.length * (0.5 + uniforms[:, 1, 0])
    everyone = ops.flags((chains,), True)

    def transition(carried: tuple[State, Array, Jumps], i: Any) -> tuple[Any, Record]:
        (here, step_size, jumps), momentum = carried, momenta[i, ...]
        step_sizes = step_size * jitters[i, :]
        steps = ops.clip(xp.round(lengths[i] / step_size), 1.0, tuning.most_steps)

        def attempt(
            start: State, momentum: Array, level: Any, active: Array
        ) -> _Trajectory:
            finer = 2.0**level
            pace = step_sizes / finer**2, steps * finer
            return _integrate(problem, geometry, start, momentum, *pace, active)

        end = attempt(here, momentum, 0, everyone)
        if plan.adapting:
            step_size = _better_step_size(ops, step_size, tuning, end)
        diverging = ~end.sound
        if not ops.known_all_true(end.sound):
            end, diverging = _retry(problem, attempt, here, momentum, end)

        accepted = uniforms[i, 2, :] < _accept_probability(ops, end)
        there = end.state
        if not ops.known_all_true(accepted):
            there = ops.select(accepted, there, here)
        if plan.adapting:
            times = (steps * step_sizes)[:, None]
            speed = 2 * times * ops.replace_nonfinite(end.momentum)
            jumps = _add_jumps(ops, jumps, here.z, there.z, speed)
        log_ratio = there.log_density + ops.dot(there.z, there.z) / 2
        record = Record(there.theta, there.gradient, log_ratio, diverging)
        return (there, step_size, jumps), record

    start = state, tuning.step_size, Jumps(*[ops.full((2 * dim,), 0.0)] * 4)
    (state, step_size, jumps), record = problem.scan(
        transition, start, plan.transitions
    )
    return Block(state, step_size, record, jumps)


def _accept_probability(ops: Ops, end: _Trajectory) -> Array:
    xp = ops.xp
    return xp.where(end.sound, xp.exp(xp.minimum(end.start - end.energy, 0.0)), 0.0)


def _better_step_size(
    ops: Ops, step_size: Array, tuning: Tuning, end: _Trajectory
) -> Array:
    """Move the step size by how far the acceptance probability is from its aim."""
    excess = _accept_probability(ops, end) - tuning.acceptance
    # Leaving the support is little fault of the step size.
    excess = ops.mean(ops.xp.where(end.highest < math.inf, excess, -0.1))
    return ops.xp.minimum(step_size * ops.xp.exp(tuning.rate * excess), LARGEST_STEP)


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
        return _Trajectory(
            state, momentum, t.start, energy, lowest, highest, sound, t.steps + 1
        )

    energy = ops.dot(momentum, momentum) / 2 - start.log_density
    first = _Trajectory(start, momentum, energy, energy, energy, energy, active, 0)
    end = problem.loop(lambda t: t.sound & (t.steps < steps), leapfrog, first)
    return end._replace(steps=None)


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
            back = attempt(end.state, -end.momentum, coarser, stands)
            return stands & ~back.sound, coarser + 1

        stands, _ = problem.loop(
            lambda g: g[0] & (g[1] < level), look_back, (end.sound, 0)
        )
        best = problem.ops.select(failing, end._replace(sound=stands), best)
        return best, failing & ~end.sound, level + 1

    end, failing, _ = problem.loop(
        lambda c: c[1] & (c[2] <= RETRIES), finer, (first, ~first.sound, 1)
    )
    return end, failing & (end.highest < math.inf)
