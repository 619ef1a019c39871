"""The target as the algorithms see it: a total, counted function of flat rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from concurrent.futures import Executor
from functools import cached_property, partial
from typing import Any, NamedTuple

from anygauss._backend.protocol import Array, Shape
from anygauss._backend.reachable import reachable
from anygauss._density.data_sets import DataSets
from anygauss._density.differences import central_differences
from anygauss._density.rows import Calling, Rows
from anygauss._density.target import Model
from anygauss._density.workers import Workers

_FEW_ROWS = 2
"""So many always fit in memory, which spares an optimiser the search for the data."""


class Evaluations(NamedTuple):
    """The rows asked of the target.

    Attributes:
        density: Rows of the density alone.
        gradient: Rows of the density and its gradient. A differenced one counts once.
        rejected: Those of both kinds that lay outside the support.
    """

    density: Any
    gradient: Any
    rejected: Any


class Slope(NamedTuple):
    """Log densities `[...]` with gradients `[..., d]`; -inf and 0 outside the support.

    Attributes:
        spacing: Good difference steps for the next call nearby, if any are taken.
    """

    value: Array
    gradient: Array
    spacing: Array | None


class Density:
    """A log density over `[*lead, ..., d]`, where `lead` indexes data sets.

    Attributes:
        lead: `()` for one data set, else `(sets,)`.
        differenced: Whether gradients are central differences.
        evaluations: The counts so far, of shape `lead`.
    """

    def __init__(
        self, calling: Calling, model: Model, executor: Executor | None, lead: Shape
    ) -> None:
        self.calling, self.model, self.lead = calling, model, lead
        self.ops, self.dim = calling.layout.ops, calling.layout.dim
        self.xp, self.backend = self.ops.xp, self.ops.backend
        self.rows: Any = (
            DataSets(calling, model)
            if lead
            else Rows(calling, model)
            if executor is None
            else Workers(calling, model, executor)
        )
        autodiff = self.backend.differentiates and executor is None
        self.differenced = model.value_and_grad is None and not autodiff
        self.evaluations = Evaluations(*[self.ops.counter(lead) if lead else 0] * 3)

    def noise(self, value: Array) -> Array:
        """Give the absolute error of log densities."""
        return self.margin(self.ops.finite(value), 1)

    def margin(self, value: Array, times: float) -> Array:
        """Give a multiple of the noise, which is infinite outside the support."""
        relative = times * self.rows.eps
        return relative * abs(value) + (relative + times * self.calling.noise)

    @cached_property
    def batch_size(self) -> int:
        """The most rows evaluated at once."""
        return self.calling.batch_size or _default_batch_size(self)

    def __call__(self, theta: Array, wanted: Array | None = None) -> Array:
        """Give log densities: -inf outside the support, and where not `wanted`."""

        def evaluate(source: Any, theta: Array) -> tuple[Array]:
            return (self._values(source, theta),)

        return self._evaluate(evaluate, "density", theta, wanted)[0]

    def slope(
        self, theta: Array, spacing: Array | None = None, wanted: Array | None = None
    ) -> Slope:
        """Give log densities with their gradients. `spacing` is shaped like `theta`."""
        if not self.differenced:
            value, gradient = self._evaluate(self._exact, "gradient", theta, wanted)
            return Slope(value, gradient, None)
        given = () if spacing is None else (self.xp.broadcast_to(spacing, theta.shape),)
        return Slope(
            *self._evaluate(self._differences, "gradient", theta, wanted, *given)
        )

    def slope_at_scale(
        self, theta: Array, scale: Array, wanted: Array | None = None
    ) -> tuple[Array, Array]:
        """Give values and gradients, where the coordinates' sds are about `scale`."""
        if not self.differenced:
            return self.slope(theta, None, wanted)[:2]
        scale = self.xp.broadcast_to(scale, theta.shape)
        evaluate = partial(self._differences, is_scale=True)
        value, gradient, _ = self._evaluate(evaluate, "gradient", theta, wanted, scale)
        return value, gradient

    def slope_along(self, origin: Array, axes: Array, z: Array) -> Slope:
        """Give the slope of z ↦ density(origin + z · axes), for one data set.

        `z` is `[n, d]`, and the `[d, d]` axes are about one sd long. Differences are
        taken along them, which keeps the digits that strong correlations would cost.
        """
        if not self.differenced:
            value, gradient, _ = self.slope(origin + z @ axes)
            return Slope(value, gradient @ axes.mT, None)

        def evaluate(source: Any, z: Array) -> tuple[Array, ...]:
            ones = self.xp.ones_like(z)
            return self._differences(source, z, ones, lambda z: origin + z @ axes, True)

        return Slope(*self._evaluate(evaluate, "gradient", z, None))

    def _evaluate(
        self,
        evaluate: Callable[..., tuple[Array, ...]],
        kind: str,
        theta: Array,
        wanted: Array | None,
        *extras: Array,
    ) -> tuple[Array, ...]:
        """Flatten the rows, keep unusable ones from the user, count, and mask."""
        xp, shape = self.xp, tuple(theta.shape[:-1])
        if len(shape) != len(self.lead) + 1:
            flat = (*self.lead, math.prod(shape[len(self.lead) :]))
            if wanted is not None:
                wanted = xp.reshape(xp.broadcast_to(wanted, shape), flat)
            theta, *rest = (xp.reshape(x, (*flat, self.dim)) for x in (theta, *extras))
            results = self._evaluate(evaluate, kind, theta, wanted, *rest)
            return tuple(
                xp.reshape(r, (*shape, *r.shape[len(flat) :])) for r in results
            )

        ops, asked, rejected = self.ops, shape[-1], 0
        usable = wanted
        if not ops.surely_finite(theta):
            finite = xp.isfinite(xp.sum(theta, axis=-1))
            usable = finite if wanted is None else finite & wanted
            theta = xp.where(finite[..., None], theta, 0.0)
        complete = usable is None or ops.surely(usable)
        if complete or not ops.reads_freely:
            value, *rest = evaluate(self.rows, theta, *extras)
        else:
            (value, *rest), asked = self._skipping(
                evaluate, kind, usable, theta, *extras
            )

        if not (complete and ops.surely_finite(value, *rest[:1])):
            # A gradient too large to square is of no more use than an infinite one.
            good = xp.isfinite(value + ops.dot(rest[0], rest[0]) if rest else value)
            bad, good = (
                (~good, good) if usable is None else (usable & ~good, usable & good)
            )
            rejected = xp.count_nonzero(bad, axis=-1)
            value = xp.where(good, value, -math.inf)
            rest[:1] = [xp.where(good[..., None], part, 0.0) for part in rest[:1]]
        density, gradient, before = self.evaluations
        if kind == "density":
            self.evaluations = Evaluations(density + asked, gradient, before + rejected)
        else:
            self.evaluations = Evaluations(density, gradient + asked, before + rejected)
        return value, *rest

    def _skipping(
        self,
        evaluate: Callable[..., tuple[Array, ...]],
        kind: str,
        usable: Array,
        *inputs: Array,
    ) -> tuple[tuple[Array, ...], Any]:
        """Evaluate only the rows, or data sets, with something usable in them."""
        xp, theta = self.xp, inputs[0]
        needed = xp.any(usable, axis=-1) if self.lead else usable
        (chosen,) = xp.nonzero(needed)
        if chosen.shape[0] == 0:
            extra = 0 if kind == "density" else 1 + self.differenced
            return (theta[..., 0], *[inputs[-1]] * extra), 0
        source = self.rows.subset(chosen) if self.lead else self.rows
        results = evaluate(source, *(xp.take(x, chosen, axis=0) for x in inputs))
        ones = xp.astype(needed, chosen.dtype)
        back = xp.maximum(xp.cumulative_sum(ones) - 1, 0)
        asked = ones * theta.shape[-2] if self.lead else chosen.shape[0]
        return tuple(xp.take(result, back, axis=0) for result in results), asked

    def _in_blocks(
        self, function: Callable[[Array], tuple[Array, ...]], theta: Array
    ) -> tuple[Array, ...]:
        rows, sets = theta.shape[-2], math.prod(theta.shape[:-2])
        if rows * sets <= _FEW_ROWS and not self.calling.batch_size:
            return function(theta)
        size = max(1, self.batch_size // sets)
        if rows <= size:
            return function(theta)
        if not self.lead:
            return self.backend.map_blocks(function, theta, size)

        def swap(tree: Any) -> Any:
            return self.ops.moved(tree, 0, 1)

        return swap(
            self.backend.map_blocks(
                lambda x: swap(function(swap(x))), swap(theta), size
            )
        )

    def _values(self, source: Any, theta: Array) -> Array:
        values = partial(self.backend.evaluate, lambda rows: (source.values(rows),))
        return self._in_blocks(values, theta)[0]

    def _exact(self, source: Any, theta: Array) -> tuple[Array, ...]:
        function = source.values_and_gradients
        if self.model.value_and_grad is not None:
            function = partial(self.backend.evaluate, function)
        return self._in_blocks(function, theta)

    def _differences(
        self,
        source: Any,
        theta: Array,
        spacing: Array | None = None,
        place: Callable[[Array], Array] = lambda theta: theta,
        is_scale: bool = False,
    ) -> tuple[Array, ...]:
        def function(points: Array) -> Array:
            values = self._values(source, self.ops.finite(place(points)))
            return self.ops.finite(values, -math.inf)

        value = function(theta)
        noise = self.noise(value)
        if is_scale:  # This share of an sd balances truncation against the noise.
            spacing = spacing * self.xp.minimum(2 * noise ** (1 / 3), 1.0)[..., None]
        return value, *central_differences(
            self.ops, function, theta, value, noise, spacing
        )


def _default_batch_size(density: Density) -> int:
    """Choose how many rows to evaluate at once, from the data within the model's reach.

    A row's temporaries are taken to be as long as the data's longest axis, and at
    worst as large as its largest array.
    """
    model, dim = density.model, density.dim
    functions = model.log_density, model.value_and_grad
    shapes = [a.shape for a in reachable(functions) if not isinstance(a, tuple)]
    for array in reachable(model.args):
        if not isinstance(array, tuple):
            shapes.append(array.shape[1:] if density.lead else array.shape)
    longest = max([dim, *(length for shape in shapes for length in shape)])
    largest = max([dim, *map(math.prod, shapes)])
    # A CPU is fastest within its cache; a GPU wants all the work it can hold.
    comfortable, most = (2**18, 2**26) if density.ops.on_host else (2**26, 2**29)
    return max(1, min(max(comfortable // longest, 16), most // largest, 2**16))
