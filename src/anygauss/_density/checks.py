"""The first calls of a target, which look for the faults that would pass silently."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from anygauss._backend.protocol import Array
from anygauss._density.problem import Problem
from anygauss._errors import Status
from anygauss._positions.layout import Layout


class Checks(NamedTuple):
    """What the first calls found. Where there are data sets, they lead.

    Attributes:
        finite: For each start, whether its coordinates are, `[starts, d]`.
        value: The log density at each start.
        repeats: Whether a second call gave the same value.
        separate: Whether a row's value is free of the other rows of a batch.
        slopes: Along a test direction, the value's slope and the gradient's, `[2]`.
            They are equal unless they reliably differ.
        status: `CONVERGED` if all is well, or else the `Status` of the first fault.
    """

    finite: Array
    value: Array
    repeats: Array
    separate: Array
    slopes: Array
    status: Array


def check_target(problem: Problem, starts: Array, climbs: bool) -> Checks:
    """Call the target at `[..., starts, d]`. Whatever it raises propagates.

    Unless a method `climbs` from there, it needs no gradient and no finite value.
    """
    ops, xp, density = problem.ops, problem.xp, problem.density
    first, lead = starts[..., :1, :], problem.lead
    # The count of rows differs from every axis's length, so that none passes for it.
    given, padding = starts.shape[-2], 0
    while given + padding < 2 or given + padding in _lengths(density.calling.layout):
        padding += 1
    rows = xp.concat([starts, *[first] * padding], axis=-2)
    density.rows.forgiving = bool(lead)  # One bad data set spoils only itself.
    values = density(rows)
    density.rows.forgiving = True

    def agrees(other: Array) -> Array:
        value = values[..., 0]
        slack = 64 * density.noise(value) + 100 * ops.eps**0.75 * xp.abs(value)
        return (xp.abs(other - value) <= slack) | (other == value)

    repeats = agrees(values[..., -1] if padding else density(first)[..., 0])
    separate = xp.ones_like(repeats)
    differenced = climbs and density.differenced
    if density.calling.batched or differenced:
        nearby = _displaced(problem, rows[..., 1:, :], ops.arange(given + padding - 1))
        mixed = density(xp.concat([first, nearby], axis=-2))
        separate = agrees(mixed[..., 0])
        if differenced:
            _require_precision(problem, values[..., 0], mixed[..., 1])
    slopes = ops.full((*lead, 2), 0.0)
    if climbs and _gradient_is_suspect(problem, rows):
        slopes = compare_slopes(problem, first[..., 0, :])
    values = values[..., :given] if climbs else xp.zeros_like(values[..., :given])
    sound = repeats & separate & (slopes[..., 0] == slopes[..., 1])
    status = xp.where(sound, ops.counter(lead), int(Status.INVALID_TARGET))
    inside = xp.all(xp.isfinite(values), axis=-1)
    status = xp.where(inside, status, int(Status.INVALID_START))
    return Checks(xp.isfinite(starts), values, repeats, separate, slopes, status)


def check_again(problem: Problem, checks: Checks, theta: Array) -> Checks:
    """Test eager autodiff near the result, where large terms no longer hide a cut one."""
    density = problem.density
    if density.differenced or density.model.value_and_grad or problem.backend.compiles:
        return checks
    slopes = compare_slopes(problem, theta)
    fresh = (checks.status == 0) & (slopes[..., 0] != slopes[..., 1])
    status = problem.xp.where(fresh, int(Status.INVALID_TARGET), checks.status)
    return checks._replace(slopes=slopes, status=status)


def _lengths(layout: Layout) -> set[int]:
    return {length for shape in layout.parameters.values() for length in shape}


def _displaced(problem: Problem, theta: Array, index: Any = None) -> Array:
    """Move off the kinks and symmetries that a tidy start tends to lie on."""
    ops = problem.ops
    distance = 1e-2 if index is None else 1e-2 * (1 + ops.real(index))[:, None]
    return theta + distance * ops.pattern(problem.dim)


def _require_precision(problem: Problem, value: Array, nearby: Array) -> None:
    ops, xp, density = problem.ops, problem.xp, problem.density
    if density.calling.noise or ops.eps > 1e-10:
        return
    # A Python float hides its origin, but no double is a float32 by chance.
    host = np.stack([ops.backend.to_numpy(v) for v in (value, nearby)])
    hidden = (host == host.astype(np.float32)).all() and (host[0] != host[1]).any()
    if density.rows.eps > ops.eps or (hidden and xp.all(xp.isfinite(nearby))):
        raise TypeError(
            "log_density computes in float32 or less, but the position is float64, so"
            " differences of it would be mostly rounding. Compute in float64, make"
            " init float32, or give Target(noise=...) or value_and_grad."
        )


def _gradient_is_suspect(problem: Problem, rows: Array) -> bool:
    density = problem.density
    if density.differenced or density.model.value_and_grad is not None:
        return not density.differenced
    return problem.backend.may_cut_graph(density.rows.values, rows)


class _Comparison(NamedTuple):
    length: Array
    slopes: Array
    agreed: Array
    refuted: Array


def compare_slopes(problem: Problem, theta: Array) -> Array:
    """Hold the gradient near `[..., d]` against the change in value, as `Checks.slopes`.

    The units are unknown, so the test step shrinks until the two agree, or until their
    difference stops changing: curvature and rounding both change with the step.
    """
    ops, xp, density = problem.ops, problem.xp, problem.density
    direction = ops.pattern(problem.dim + 1)[1:]
    base = _displaced(problem, theta)
    longest, shortest = ops.eps**0.25, ops.eps**0.9

    def undecided(state: _Comparison) -> Array:
        return ~state.agreed & ~state.refuted & (state.length > shortest)

    def compare(state: _Comparison) -> _Comparison:
        end = base + state.length[..., None] * direction
        value, gradient, _ = density.slope(xp.stack([base, end], axis=-2))
        measured = (value[..., 1] - value[..., 0]) / state.length
        mean = (gradient[..., 0, :] + gradient[..., 1, :]) / 2
        claimed = ops.dot(mean, end - base) / state.length
        gap, before = measured - claimed, state.slopes[..., 0] - state.slopes[..., 1]
        noise = 16 * density.noise(value[..., 0]) / state.length
        agreed = ~(xp.abs(gap) > 1e-3 * xp.abs(measured) + noise) & xp.isfinite(gap)
        refuted = ~agreed & (xp.abs(gap - before) < 0.05 * xp.abs(gap))
        slopes = xp.stack([measured, claimed], axis=-1)
        new = _Comparison(state.length / 4, slopes, agreed, refuted)
        return ops.select(undecided(state), new, state)

    lead = problem.lead
    no = ops.flags(lead, False)
    start = _Comparison(ops.full(lead, longest), ops.full((*lead, 2), math.nan), no, no)
    state = problem.loop(undecided, compare, start)
    return xp.where(state.refuted[..., None], state.slopes, 0.0)


def raise_if_failed(checks: Checks, layout: Layout, argument: str, own: bool) -> None:
    """Raise `ValueError` for the first fault. `own` says the gradient is the user's."""
    to_numpy = layout.ops.backend.to_numpy
    if to_numpy(checks.status) == Status.CONVERGED:
        return
    finite, value, repeats, separate, slopes, _ = map(to_numpy, checks)

    def start(index: int) -> str:
        return f"starts[{index}]" if argument == "starts" else argument

    if not finite.all():
        index, coordinate = np.argwhere(~finite)[0]
        leaf = layout.locate(argument, layout.owner(coordinate))
        row = f", at path {index}" if argument == "starts" else ""
        raise ValueError(f"{leaf} is not finite{row}")
    if not np.isfinite(value).all():
        raise ValueError(
            f"log_density is not finite at the start, {start(np.argmin(value).item())}."
            " Start inside the support, or declare the parameters' constraints."
        )
    if not repeats:
        raise ValueError(
            "log_density is random, or changes its data: two calls at the start gave"
            " different values. Switch dropout off and fix any seed. For a solver's"
            " error, give Target(noise=...)."
        )
    if not separate:
        raise ValueError(
            "log_density's value for one row depends on the other rows, or on earlier"
            " calls. With batched=True, every sum needs an axis that spares the first."
        )
    if slopes[0] != slopes[1]:
        cause = (
            "Check its sign and terms: it is of the log density, in your own coordinates."
            if own
            else "The graph is cut: look for .item(), float(), detach, stop_gradient,"
            " a new tensor made of old ones, or a call to math or NumPy."
        )
        source = "value_and_grad's" if own else "log_density's autodiff"
        raise ValueError(
            f"{source} gradient is wrong: along a test direction the density's slope is"
            f" {slopes[0]:.6g}, but the gradient says {slopes[1]:.6g}. {cause}"
        )
