"""Where values come from: the user's library, a batch at a time and within the budget."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from anygauss._backend.ops import Ops
from anygauss._backend.protocol import Array, Shape
from anygauss._density.differences import central_differences, forward_differences
from anygauss._density.ledger import Ledger

_FEW_ROWS = 4
"""So many are evaluated at once before the density's appetite is known."""


class Traits(NamedTuple):
    """What is known of a target without calling it. Compiled programs are keyed on it.

    Attributes:
        ops: Those of the user's arrays.
        own_gradient: Whether gradients are `value_and_grad`'s.
        differenced: Whether they are central differences.
        noise: The density's declared error.
        batch_size: The most rows evaluated at once; `None` until it has been measured.
        may_cut_graph: Whether autodiff could silently miss a part of the density.
        check_rows: How many rows the first call takes.
    """

    ops: Ops
    dim: int
    batched: bool
    own_gradient: bool
    differenced: bool
    noise: float
    batch_size: int | None
    may_cut_graph: bool
    check_rows: int


class ValueAndGrad(NamedTuple):
    """Log densities `[...]`, with gradients `[..., d]` if those were asked for.

    Attributes:
        spacing: Good difference steps for the next call nearby, if any are taken.
    """

    value: Array
    gradient: Array = None
    spacing: Array = None


class Differencing(NamedTuple):
    """How to difference. With neither `spacing` nor `scale`, steps are sought.

    Attributes:
        spacing: The steps.
        scale: The coordinates' sds, from which the steps follow.
        frame: The coordinates, if they are not the position's own.
        rough: Whether one side will do, where the density has the digits to spare.
    """

    spacing: Array = None
    scale: Array = None
    frame: Frame | None = None
    rough: bool = False


class Frame(NamedTuple):
    """Coordinates z, of the point `origin + z @ axes`."""

    origin: Array
    axes: Array


def batch_size_for(ops: Ops, bytes_per_row: int, dim: int) -> int:
    """Choose how many rows to evaluate at once, given what each allocates."""
    # A CPU is fastest within its cache; a GPU wants all the work that it can hold.
    comfortable, most = (2**23, 2**28) if ops.on_host else (2**30, 2**31)
    # Rounding up to a power of 4 hides the little that differs between measurements.
    size = 4 ** math.ceil(math.log(max(bytes_per_row, 16 * dim, 2**12), 4))
    return max(1, min(max(comfortable // size, 16), most // size))


class Source:
    """Evaluates `[*batch_shape, n, d]` finite rows, beside the data.

    A row that the budget refuses gets NaN.

    Attributes:
        rows: A `Rows`, `DataSets`, `Workers` or `Traced`.
        batch_shape: `()` for one data set, else `(sets,)`.
    """

    def __init__(
        self, traits: Traits, rows: Any, ledger: Ledger, batch_shape: Shape = ()
    ) -> None:
        self.traits, self.rows, self.ledger = traits, rows, ledger
        self.ops, self.batch_shape = traits.ops, batch_shape

    def subset(self, indices: Array, ledger: Ledger) -> Source:
        """Keep some of the data sets."""
        rows = self.rows.subset(indices, ledger)
        return Source(self.traits, rows, ledger, tuple(indices.shape))

    def noise(self, value: Array, times: float = 1) -> Array:
        """Give a multiple of log densities' absolute error: infinite outside the support."""
        relative = times * self.ledger.eps
        return relative * abs(value) + (relative + times * self.traits.noise)

    def values(self, theta: Array) -> ValueAndGrad:
        """Give the log densities."""
        return ValueAndGrad(*self._evaluate(VALUES, theta))

    def values_together(self, theta: Array) -> ValueAndGrad:
        """Give them from one call of a batched density, for `check_rows` rows."""
        return ValueAndGrad(
            *self._evaluate(TOGETHER if self.traits.batched else VALUES, theta)
        )

    def gradients(self, theta: Array) -> ValueAndGrad:
        """Give them with the user's gradients, or autodiff's."""
        return ValueAndGrad(*self._evaluate(GRADIENTS, theta))

    def differences(self, theta: Array, how: Differencing) -> ValueAndGrad:
        """Give them with differenced gradients."""
        ops, (spacing, scale, frame, rough) = self.ops, how

        def function(points: Array) -> Array:
            if frame is not None:
                points = frame.origin + points @ frame.axes
            return self._evaluate(VALUES, ops.replace_nonfinite(points))[0]

        def inside(points: Array) -> Array:
            return ops.replace_nonfinite(function(points), -math.inf)

        raw = function(theta)
        value = ops.replace_nonfinite(raw, -math.inf)
        noise = self.noise(ops.replace_nonfinite(raw))
        one_sided = rough and self.ledger.eps < 1e-10 and not self.traits.noise
        if scale is not None:
            # This share of an sd balances truncation against the noise. Along a frame's
            # axes truncation is never magnified, so one side can afford the longer step.
            share = 2 * noise ** (1 / 2 if one_sided and frame is None else 1 / 3)
            spacing = scale * ops.xp.minimum(share, 1.0)[..., None]
        if one_sided:
            return ValueAndGrad(
                raw, forward_differences(ops, inside, theta, value, spacing), spacing
            )
        gradient, spacing = central_differences(
            ops, inside, theta, value, noise, spacing
        )
        return ValueAndGrad(raw, gradient, spacing)

    def _evaluate(self, request: str, theta: Array) -> tuple[Array, ...]:
        allowed = self.ledger.admit(theta.shape[-2])
        if allowed is True:
            return self._in_blocks(request, theta)
        refused = refusal(self.ops, request, theta)
        return self.ops.backend.when(
            allowed, partial(self._in_blocks, request, theta), refused
        )

    def _in_blocks(self, request: str, theta: Array) -> tuple[Array, ...]:
        ops, backend, traits = self.ops, self.ops.backend, self.traits
        rows, sets = theta.shape[-2], math.prod(self.batch_shape)
        size = (traits.batch_size or _FEW_ROWS) // sets or 1
        # The checks must see how the user's function treats these very rows.
        whole = request == TOGETHER and (backend.compiles or not traits.batch_size)
        if rows <= size or whole:
            return self._at_once(request, theta)
        function = partial(self._at_once, request)
        if traits.batch_size is None and self.ledger.forgiving:
            return self._measuring(request, function, theta)
        if not self.batch_shape:
            return backend.map_blocks(function, theta, size)

        def swap(tree: Any) -> Any:
            return ops.moved(tree, 0, 1)

        return swap(
            backend.map_blocks(lambda x: swap(function(swap(x))), swap(theta), size)
        )

    def _at_once(self, request: str, theta: Array) -> tuple[Array, ...]:
        if request == GRADIENTS and not self.traits.own_gradient:
            return answer(request, self.rows, theta)
        return self.ops.backend.evaluate(partial(answer, request, self.rows), theta)

    def _measuring(
        self, request: str, function: Callable[[Array], Any], theta: Array
    ) -> tuple[Array, ...]:
        """Watch what the first row allocates, and size the batches by that."""
        ops, first = self.ops, []
        allocated = ops.backend.allocated(
            lambda x: first.append(function(x)), theta[..., :1, :]
        )
        each = allocated // math.prod(theta.shape[:-2])
        size = batch_size_for(ops, each, self.traits.dim)
        self.traits = self.traits._replace(batch_size=size)
        rest = self._in_blocks(request, theta[..., 1:, :])
        return ops.join([tuple(first[0]), tuple(rest)], len(self.batch_shape))


VALUES, TOGETHER, GRADIENTS = "values", "values_together", "values_and_gradients"
"""What can be asked of the rows: the names of their methods."""


def answer(request: str, rows: Any, theta: Array) -> tuple[Array, ...]:
    """Give `(values,)`, or `(values, gradients)`."""
    result = getattr(rows, request)(theta)
    return tuple(result) if request == GRADIENTS else (result,)


def refusal(ops: Ops, request: str, theta: Array) -> tuple[Array, ...]:
    """Give what stands for rows that were not evaluated."""
    value = ops.full(tuple(theta.shape[:-1]), math.nan)
    return (value, theta) if request == GRADIENTS else (value,)
