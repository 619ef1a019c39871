"""The user's functions as traces, for a backend that compiles."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from anygauss._backend.protocol import Array
from anygauss._backend.registry import backend_of
from anygauss._density.data_sets import has_rows
from anygauss._density.ledger import Ledger
from anygauss._density.rows import EvaluationOptions, Rows
from anygauss._density.target import Model
from anygauss._positions.skeleton import is_data, take_arrays


class Traced(NamedTuple):
    """What `Rows` and `DataSets` are to an eager backend. It is a tree of arrays.

    Attributes:
        value, value_and_grad: Staged functions of one row, `[1, d]`, and of the data.
            They are mapped over more rows, so one trace serves every shape.
        together: A batched density's own trace for several rows, which shows whether it
            mixes them. The checks use it.
        shared: The arrays and floats of `args`.
        varying: Those that have a leading axis of data sets.
    """

    value: Any
    value_and_grad: Any
    together: Any
    shared: list[Array]
    varying: list[Array]

    def subset(self, indices: Array, ledger: Ledger) -> Traced:
        """Keep some of the data sets."""
        take = backend_of(indices).xp.take
        return self._replace(varying=[take(x, indices, axis=0) for x in self.varying])

    def values(self, theta: Array) -> Array:
        """Give the log densities of `[..., n, d]` rows."""
        return self._row_by_row(self.value, theta)[0]

    def values_and_gradients(self, theta: Array) -> Any:
        """Give them with their gradients."""
        return self._row_by_row(self.value_and_grad, theta)

    def values_together(self, theta: Array) -> Array:
        """Give the values that the user's function gives for all these rows at once."""
        return self._over_sets(self.together, theta)[0]

    def _row_by_row(self, staged: Any, theta: Array) -> tuple[Array, ...]:
        def mapped(theta: Array, *data: Any) -> Any:
            def one(row: Array) -> tuple[Array, ...]:
                return tuple(x[0, ...] for x in staged(row[None, :], *data))

            return backend_of(theta).vectorize(one)(theta)

        return self._over_sets(mapped, theta)

    def _over_sets(self, function: Callable[..., Any], theta: Array) -> Any:
        def one(theta: Array, varying: list[Array]) -> Any:
            return function(theta, self.shared, varying)

        mapped = backend_of(theta).vectorize(one) if self.varying else one
        return mapped(theta, self.varying)


def trace(
    options: EvaluationOptions,
    model: Model,
    ledger: Ledger,
    *,
    many: bool,
    gradients: bool,
    check_rows: int,
) -> Traced:
    """Trace a model as it is now. With `many`, `args` has a leading axis of data sets."""
    ops, dim = options.layout.ops, options.layout.dim
    backend = ops.backend
    varying, rest = take_arrays(backend, model.args, lambda x: many and has_rows(x))
    shared, constant = take_arrays(backend, rest.leaves, is_data)
    # The data goes to the device once, and not with each batch of rows.
    varying, shared = (
        [
            backend.array(x, None, ops.device) if isinstance(x, np.ndarray) else x
            for x in xs
        ]
        for xs in (varying, shared)
    )
    one_set = [
        ops.backend.array(np.zeros(x.shape[1:], x.dtype), None, None) for x in varying
    ]

    def stage(method: Callable[[Rows, Array], Any], rows: int) -> Any:
        def function(theta: Array, shared: Any, varying: Any) -> Any:
            leaves = constant.fill(backend, shared)
            args = rest._replace(leaves=leaves).fill(backend, varying)
            return method(Rows(options, model._replace(args=args), ledger), theta)

        return backend.stage(
            function, ops.array(np.zeros((rows, dim))), shared, one_set
        )

    def values(rows: Rows, theta: Array) -> tuple[Array]:
        return (rows.values(theta),)

    together = stage(values, check_rows) if options.batched else None
    value = stage(values, 1)
    both = stage(Rows.values_and_gradients, 1) if gradients else None
    return Traced(value, both, together, shared, varying)
