"""The target as the algorithms see it: a total, counted function of flat rows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

from anygauss._backend.ops import Ops
from anygauss._backend.protocol import Array
from anygauss._density.rows import RAISED
from anygauss._density.source import Differencing, Frame, Traits, ValueAndGrad
from anygauss._density.turns import Turns, log_window

Request = Callable[..., ValueAndGrad]
"""Takes a source, `[*batch_shape, n, d]` rows, and perhaps an array of their shape."""


class Evaluator:
    """A log density over `[*batch_shape, ..., d]`, where `batch_shape` indexes data sets.

    A row's value is -inf and its gradient 0 outside the support, where it is not
    `active`, and once the budget is spent.

    Attributes:
        turns: Where periodic coordinates are confined, if they are.
    """

    def __init__(self, source: Any, turns: Turns | None = None) -> None:
        self.source, self.ledger, self.turns = source, source.ledger, turns
        self.traits: Traits = source.traits
        self.ops, self.xp = source.ops, source.ops.xp
        self.dim, self.batch_shape = self.traits.dim, source.batch_shape
        self.differenced = self.traits.differenced

    def noise(self, value: Array) -> Array:
        """Give the absolute error of log densities."""
        return self.source.noise(self.ops.replace_nonfinite(value))

    def margin(self, value: Array, times: float) -> Array:
        """Give a multiple of the noise, which is infinite outside the support."""
        return self.source.noise(value, times)

    def __call__(self, theta: Array, active: Array | None = None) -> Array:
        """Give log densities."""
        return self._evaluate(_values, theta, active).value

    def together(self, theta: Array) -> Array:
        """Give them from one call of the user's function, for `check_rows` rows."""
        return self._evaluate(_together, theta, None).value

    def value_and_grad(
        self, theta: Array, spacing: Array | None = None, active: Array | None = None
    ) -> ValueAndGrad:
        """Give log densities with their gradients. `spacing` is shaped like `theta`."""
        if not self.differenced:
            return self._evaluate(_gradients, theta, active)
        return self._evaluate(_differences, theta, active, spacing)

    def rough_objective(self) -> Callable[..., ValueAndGrad]:
        """Give `value_and_grad` for a climb that need not end very near its mode.

        Differences are then one-sided, but for one call in twelve, which renews the steps.
        """
        calls = itertools.count()

        def objective(
            theta: Array, spacing: Array | None, active: Array
        ) -> ValueAndGrad:
            if spacing is None or next(calls) % 12 == 11:
                return self.value_and_grad(theta, spacing, active)
            return self._evaluate(_rough_differences, theta, active, spacing)

        return objective

    def value_and_grad_at_scale(
        self, theta: Array, scale: Array, active: Array | None = None
    ) -> ValueAndGrad:
        """Give the same more cheaply, where the conditional sds are about `scale`."""
        if not self.differenced:
            return self._evaluate(_gradients, theta, active)
        return self._evaluate(_differences_at_scale, theta, active, scale)

    def value_and_grad_along(
        self,
        frame: Frame,
        z: Array,
        *,
        rough: bool = False,
        scale: Array = None,
        active: Array | None = None,
    ) -> ValueAndGrad:
        """Give those of z ↦ density(origin + z · axes), at `[..., n, d]` rows.

        The `[..., d, d]` axes are about one sd long. Where it can, it takes differences
        along them, which keeps the digits that strong correlations would cost.

        Args:
            rough: Whether those may be one-sided.
            scale: About the conditional sds, `[..., 1, d]`, for where it cannot.
        """
        if not self.differenced or self.turns is not None or self.batch_shape:
            theta = frame.origin[..., None, :] + z @ frame.axes
            if scale is None:
                found = self.value_and_grad(theta, active=active)
            else:
                found = self.value_and_grad_at_scale(theta, scale, active)
            return ValueAndGrad(found.value, found.gradient @ frame.axes.mT)

        def request(source: Any, z: Array) -> ValueAndGrad:
            how = Differencing(scale=self.xp.ones_like(z), frame=frame, rough=rough)
            return source.differences(z, how)

        return self._evaluate(request, z, None)

    def _evaluate(
        self, request: Request, theta: Array, active: Array | None, steps: Array = None
    ) -> ValueAndGrad:
        """Lay the rows along one axis, evaluate them, and give them their axes back."""
        xp, axes = self.xp, len(self.batch_shape)
        extra = [] if steps is None else [xp.broadcast_to(steps, theta.shape)]
        if theta.ndim == axes + 2:
            return self._evaluate_rows(request, active, theta, *extra)
        shape = tuple(theta.shape[:-1])
        flat = (*self.batch_shape, math.prod(shape[axes:]))
        if active is not None:
            active = xp.reshape(xp.broadcast_to(active, shape), flat)
        rows = [xp.reshape(x, (*flat, self.dim)) for x in (theta, *extra)]
        found = self._evaluate_rows(request, active, *rows)
        return ValueAndGrad(
            xp.reshape(found.value, shape),
            *(x if x is None else xp.reshape(x, theta.shape) for x in found[1:]),
        )

    def _evaluate_rows(
        self, request: Request, active: Array | None, theta: Array, *extra: Array
    ) -> ValueAndGrad:
        ops, xp, ledger = self.ops, self.xp, self.ledger
        if not ops.known_finite(theta):  # The user never sees such a row.
            finite = xp.isfinite(xp.sum(theta, axis=-1))
            active = finite if active is None else finite & active
            theta = xp.where(finite[..., None], theta, 0.0)
        if active is not None and ops.known_all_true(active):
            active = None
        refused = ledger.refused
        if active is None or not ops.reads_freely:
            found, asked = request(self.source, theta, *extra), theta.shape[-2]
        else:
            found, asked = self._only(active, request, theta, *extra)
        served = ledger.refused == refused  # Else the budget had run out.
        asked = asked * served

        if self.turns is not None:
            value, gradient = log_window(ops, self.turns, theta)
            gradient = None if found.gradient is None else found.gradient + gradient
            found = ValueAndGrad(found.value + value, gradient, found.spacing)
        if found.gradient is None:
            ledger.density = ledger.density + asked
            sound = ops.known_finite(found.value)
        else:
            ledger.gradient = ledger.gradient + asked
            sound = ops.known_finite(found.value, found.gradient)
        if not sound:
            return self._masked(found, active, served)
        return found if active is None else self._outside_unless(active, found)

    def _only(
        self, active: Array, request: Request, theta: Array, *extra: Array
    ) -> tuple[ValueAndGrad, Any]:
        """Evaluate only the active rows, or the data sets that have any, and count them."""
        xp, source = self.xp, self.source
        if active.shape != theta.shape[:-1]:
            active = xp.broadcast_to(active, theta.shape[:-1])
        needed = xp.any(active, axis=-1) if self.batch_shape else active
        (chosen,) = xp.nonzero(needed)
        if chosen.shape[0] == 0:  # Anything of the right shapes will do.
            gradient = None if request in (_values, _together) else theta
            spacing = (
                xp.ones_like(theta) if self.differenced and gradient is theta else None
            )
            return ValueAndGrad(theta[..., 0], gradient, spacing), 0
        if self.batch_shape:
            source = source.subset(chosen, self.ledger)
        found = request(source, *[xp.take(x, chosen, axis=0) for x in (theta, *extra)])
        # Each idle row gets a copy of its neighbour's result, which is masked later.
        back = xp.searchsorted(chosen[:-1], self.ops.arange(needed.shape[0]))
        spread = [x if x is None else xp.take(x, back, axis=0) for x in found]
        asked = chosen.shape[0]
        if self.batch_shape:
            asked = xp.astype(needed, chosen.dtype) * theta.shape[-2]
        return ValueAndGrad(*spread), asked

    def _masked(
        self, found: ValueAndGrad, active: Array | None, served: Any
    ) -> ValueAndGrad:
        """Put the rows that are idle or not finite outside the support, and count them."""
        ops, xp, ledger, gradient = self.ops, self.xp, self.ledger, found.gradient
        total = (
            found.value if gradient is None else found.value + xp.sum(gradient, axis=-1)
        )
        good = xp.isfinite(total)
        if not ops.known_all_true(good):
            bad = (~good if active is None else active & ~good) & served
            ledger.rejected = ledger.rejected + xp.count_nonzero(bad, axis=-1)
            if ledger.first_error:
                raised = bad & (found.value == RAISED)
                ledger.raised = ledger.raised + xp.count_nonzero(raised, axis=-1)
        if gradient is not None:
            most = steepest(ops)
            found = found._replace(gradient=ops.clip(gradient, -most, most))
        return self._outside_unless(good if active is None else good & active, found)

    def _outside_unless(self, inside: Array, found: ValueAndGrad) -> ValueAndGrad:
        where, (value, gradient, spacing) = self.xp.where, found
        if gradient is not None:
            gradient = where(inside[..., None], gradient, 0.0)
        return ValueAndGrad(where(inside, value, -math.inf), gradient, spacing)


def steepest(ops: Ops) -> float:
    """Give the cap on gradients. One too large to square still shows which way is up."""
    return float(ops.huge**0.45)


def _values(source: Any, theta: Array) -> ValueAndGrad:
    return source.values(theta)


def _together(source: Any, theta: Array) -> ValueAndGrad:
    return source.values_together(theta)


def _gradients(source: Any, theta: Array) -> ValueAndGrad:
    return source.gradients(theta)


def _differences(source: Any, theta: Array, spacing: Array = None) -> ValueAndGrad:
    return source.differences(theta, Differencing(spacing))


def _differences_at_scale(source: Any, theta: Array, scale: Array) -> ValueAndGrad:
    return source.differences(theta, Differencing(scale=scale, rough=True))


def _rough_differences(source: Any, theta: Array, spacing: Array) -> ValueAndGrad:
    return source.differences(theta, Differencing(spacing, rough=True))
