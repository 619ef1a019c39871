"""The first calls of a target, which look for the faults that would pass silently."""

from __future__ import annotations

import itertools
import math
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from anygauss._backend.protocol import Array
from anygauss._backend.registry import backend_of
from anygauss._density.evaluator import steepest
from anygauss._density.problem import Problem
from anygauss._errors import Status
from anygauss._positions.layout import Layout


class Fault(IntEnum):
    """What is wrong with a target. A later one hides those before it."""

    NONE = 0
    WRONG_GRADIENT = 1
    TWO_DENSITIES = 2
    MIXED_ROWS = 3
    RANDOM = 4
    OUTSIDE = 5


class Checks(NamedTuple):
    """What the first calls found. Where there are data sets, they come first.

    Attributes:
        finite: For each start, whether its coordinates are, `[starts, d]`.
        value: The log density at each start.
        slopes: Along a test direction, the value's slope and the gradient's, `[2]`.
    """

    fault: Array
    finite: Array
    value: Array
    slopes: Array

    def status(self, xp: Any) -> Array:
        """Give the fault as a `Status`."""
        status = xp.where(self.fault > 0, int(Status.INVALID_TARGET), self.fault)
        outside = self.fault == int(Fault.OUTSIDE)
        return xp.where(outside, int(Status.INVALID_START), status)


def check_target(problem: Problem, starts: Array, climbs: bool) -> Checks:
    """Call the target at `[..., starts, d]`. Whatever it raises propagates.

    Unless a method `climbs` from there, it needs no gradient and no finite value.
    """
    ops, xp, density = problem.ops, problem.xp, problem.density
    first, batch_shape = starts[..., :1, :], problem.batch_shape
    traits, given, total = density.traits, starts.shape[-2], density.traits.check_rows
    rows = xp.concat([starts, *[first] * (total - given)], axis=-2)
    problem.ledger.forgiving = bool(batch_shape)  # One bad data set spoils only itself.
    values = density.together(rows)
    problem.ledger.forgiving = True
    value, found = values[..., 0], {}
    slack = 64 * density.noise(value) + 100 * ops.eps**0.75 * xp.abs(value)

    def differs(others: Array, index: int = 0) -> Array:
        return ~(xp.abs(others[..., index] - value) <= slack) & (value > -math.inf)

    differenced, own = climbs and density.differenced, traits.own_gradient
    slopes = ops.full((*batch_shape, 2), 0.0)
    if climbs and not differenced and (own or traits.may_cut_graph):
        slopes, found[Fault.WRONG_GRADIENT] = compare_slopes(problem, first[..., 0, :])
    if climbs and own:
        other = density.value_and_grad(first).value
        found[Fault.TWO_DENSITIES] = differs(other) & (other[..., 0] > -math.inf)
    if traits.batched or differenced:
        nearby = _displaced(problem, first, ops.arange(total - 1))
        mixed = density.together(xp.concat([first, nearby], axis=-2))
        found[Fault.MIXED_ROWS] = differs(mixed) & (problem.ledger.refused == 0)
        if differenced:
            _require_precision(problem, value, mixed[..., 1])
    found[Fault.RANDOM] = differs(values, total - 1)
    if climbs:
        found[Fault.OUTSIDE] = xp.any(values == -math.inf, axis=-1)
    fault = ops.int_full(batch_shape)
    for kind, mask in found.items():
        fault = xp.where(mask, int(kind), fault)
    return Checks(fault, xp.isfinite(starts), values[..., :given], slopes)


def check_again(problem: Problem, checks: Checks, theta: Array) -> Checks:
    """Test the gradient near the result, where large terms no longer hide a lost one."""
    density = problem.density
    if density.differenced or not (
        density.traits.own_gradient or density.traits.may_cut_graph
    ):
        return checks
    slopes, refuted = compare_slopes(problem, theta)
    fault = problem.xp.where(refuted, int(Fault.WRONG_GRADIENT), checks.fault)
    again = checks._replace(fault=fault, slopes=slopes)
    return problem.ops.select(checks.fault == 0, again, checks)


def rows_to_check(layout: Layout, starts: int, batched: bool) -> int:
    """Count the rows of the first call: the starts, and at least one copy of the first.

    A function that sums over the wrong axis would pass if the count were that axis's
    length, so it is none of those.
    """
    lengths = {n for shape in layout.parameters.values() for n in shape if batched}
    return next(n for n in itertools.count(starts + 1) if n not in lengths)


def _displaced(problem: Problem, theta: Array, index: Any = None) -> Array:
    """Move off the kinks and symmetries that a tidy start tends to lie on."""
    ops = problem.ops
    distance = 1e-2 if index is None else 1e-2 * (1 + ops.as_float(index))[:, None]
    return theta + distance * ops.generic_direction(problem.dim)


def _require_precision(problem: Problem, value: Array, nearby: Array) -> None:
    ops, xp, density = problem.ops, problem.xp, problem.density
    if density.traits.noise or ops.eps > 1e-10:
        return
    # A Python float hides its origin, but no double is a float32 by chance.
    host = np.stack([ops.backend.to_numpy(v) for v in (value, nearby)])
    hidden = (host == host.astype(np.float32)).all() and (host[1] * 64 % 1 > 0).any()
    hidden = hidden and (host[0] != host[1]).any()
    if problem.ledger.eps > ops.eps or (hidden and xp.all(xp.isfinite(nearby))):
        raise TypeError(
            "log_density computes in float32 or less, but the position is float64, so"
            " differences of it would be mostly rounding. Compute in float64, make"
            " init float32, or give Target(noise=...) or value_and_grad."
        )


class _Comparison(NamedTuple):
    base: Array
    length: Array
    slopes: Array
    agreed: Array
    refuted: Array


def compare_slopes(problem: Problem, theta: Array) -> tuple[Array, Array]:
    """Hold the gradient near `[..., d]` against the change in value.

    The units are unknown, so the test step shrinks until the two agree, or until their
    difference stops changing: curvature and rounding both change with the step.

    Returns:
        The two slopes, `[..., 2]`, and whether they really differ.
    """
    ops, xp, density = problem.ops, problem.xp, problem.density
    batch_shape = problem.batch_shape
    direction = ops.generic_direction(problem.dim + 1)[1:]
    longest, shortest = ops.eps**0.25, ops.eps**0.9

    def undecided(state: _Comparison) -> Array:
        return ~state.agreed & ~state.refuted & (state.length > shortest)

    def compare(state: _Comparison) -> _Comparison:
        base = state.base
        end = base + state.length[..., None] * direction
        value, gradient, _ = density.value_and_grad(xp.stack([base, end], axis=-2))
        measured = (value[..., 1] - value[..., 0]) / state.length
        mean = (gradient[..., 0, :] + gradient[..., 1, :]) / 2
        claimed = ops.dot(mean, end - base) / state.length
        gap, before = measured - claimed, state.slopes[..., 0] - state.slopes[..., 1]
        # Far from 0, terms as large as the position cancel within the density.
        cancelled = ops.eps * ops.dot(xp.abs(mean), xp.abs(base))
        noise = 16 * (density.noise(value[..., 0]) + cancelled) / state.length
        # An error that would move the mode by a thirtieth of an sd is a solver's own.
        bend = ops.dot(gradient[..., 0, :] - gradient[..., 1, :], direction)
        sd = xp.sqrt(state.length / xp.abs(bend))
        agreed = xp.abs(gap) <= 1e-4 * xp.abs(claimed) + noise + 0.03 / sd
        refuted = ~agreed & (xp.abs(gap - before) < 0.05 * xp.abs(gap))
        if not ops.known_all_true(~refuted):  # A capped gradient proves nothing.
            refuted = refuted & (xp.max(xp.abs(mean), axis=-1) < steepest(ops) / 4)
        slopes = xp.stack([measured, claimed], axis=-1)
        # Beside the mode even a wrong sign is that small, so look again an sd away.
        masked = agreed & (xp.abs(gap) > 0.1 * xp.abs(claimed) + noise)
        base = base + xp.where(masked, sd, 0.0)[..., None] * direction
        new = _Comparison(base, state.length / 4, slopes, agreed & ~masked, refuted)
        return ops.select(undecided(state), new, state) if batch_shape else new

    no = ops.flags(batch_shape, False)
    lengths = ops.full(batch_shape, longest)
    unknown = ops.full((*batch_shape, 2), math.nan)
    start = _Comparison(_displaced(problem, theta), lengths, unknown, no, no)
    state = problem.loop(undecided, compare, start)
    return state.slopes, state.refuted


_MESSAGES = {
    Fault.RANDOM: "log_density is random, or changes its data: two calls at the start"
    " gave different values. Switch dropout off, and draw any noise or minibatch once,"
    " outside it: Target(log_density, args=(data,)). For a solver's"
    " error, give Target(noise=...).",
    Fault.MIXED_ROWS: "log_density's value for one row depends on the other rows, or is"
    " random. With batched=True, every sum needs an axis that spares the first.",
    Fault.TWO_DENSITIES: "value_and_grad's value at the start is not log_density's. It"
    " must give the same log density, with the same sign and constant.",
}


def raise_if_failed(checks: Checks, layout: Layout, argument: str, own: bool) -> None:
    """Raise `ValueError` for a fault. `own` says that the gradient is the user's."""
    to_numpy = backend_of(checks.fault).to_numpy
    fault = Fault(int(to_numpy(checks.fault)))
    if fault in _MESSAGES:
        raise ValueError(_MESSAGES[fault])
    if fault is Fault.OUTSIDE:
        for row, coordinate in np.argwhere(~to_numpy(checks.finite))[:1]:
            leaf = layout.locate(argument, layout.owner(coordinate))
            path = f", at path {row}" if argument == "starts" else ""
            raise ValueError(f"{leaf} is not finite{path}")
        row = np.argmin(to_numpy(checks.value))
        start = f"starts[{row}]" if argument == "starts" else argument
        raise ValueError(
            f"log_density is not finite at the start, {start}. Start inside the support,"
            " or declare the parameters' constraints."
        )
    if fault is Fault.WRONG_GRADIENT:
        measured, claimed = to_numpy(checks.slopes)
        source, cause = "value_and_grad's", _CHECK_THE_GRADIENT
        if not own:
            source, cause = "log_density's autodiff", _FIND_THE_CUT
        raise ValueError(
            f"{source} gradient is wrong: along a test direction the density's slope is"
            f" {measured:.6g}, but the gradient says {claimed:.6g}. {cause}"
        )


_CHECK_THE_GRADIENT = (
    "Check its sign and terms: it is of the log density, in your own coordinates."
)
_FIND_THE_CUT = (
    "The graph is cut: look for .item(), float(), detach, stop_gradient, a new tensor"
    " made of old ones, or a call to math or NumPy."
)
