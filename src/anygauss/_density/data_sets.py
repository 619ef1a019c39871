"""Calling the user's functions on `[sets, n, d]` rows, each with its own data."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from anygauss._backend.protocol import Array
from anygauss._backend.registry import is_array
from anygauss._density.ledger import Ledger
from anygauss._density.rows import EvaluationOptions, Rows
from anygauss._density.target import Model
from anygauss._positions.skeleton import take_arrays


def has_rows(leaf: object) -> bool:
    """Say whether a leaf of `fit_many`'s `args` has a row for each data set."""
    return is_array(leaf) and getattr(leaf, "ndim", 0) > 0


class DataSets:
    """What `Rows` is to one data set, for those along the leading axis of `args`."""

    def __init__(
        self, options: EvaluationOptions, model: Model, ledger: Ledger
    ) -> None:
        self.options, self.model, self.ledger = options, model, ledger
        self.backend = options.layout.ops.backend
        self.data, self._skeleton = take_arrays(self.backend, model.args, has_rows)

    def subset(self, indices: Array, ledger: Ledger) -> DataSets:
        """Keep some of the data sets."""
        data = [self.backend.xp.take(array, indices, axis=0) for array in self.data]
        args = self._skeleton.fill(self.backend, data)
        return DataSets(self.options, self.model._replace(args=args), ledger)

    def values(self, theta: Array) -> Array:
        """Give the log densities, `[sets, n]`."""
        return self._map(lambda rows, theta: (rows.values(theta),), theta)[0]

    values_together = values

    def values_and_gradients(self, theta: Array) -> Any:
        """Give them with their gradients."""
        if self.model.value_and_grad is None:
            return self.backend.value_and_grad(self.values, theta)
        return self._map(Rows.values_and_gradients, theta)

    def _map(self, function: Callable[[Rows, Array], Any], theta: Array) -> Any:
        """Stack the tuples that `function` gives for each data set and its rows."""
        backend, ledger, branches = self.backend, self.ledger, []

        def one(forgiving: bool, theta: Array, *data: Array) -> Any:
            branches.append(ledger.branch())
            branches[-1].forgiving = forgiving
            model = self.model._replace(args=self._skeleton.fill(backend, data))
            return function(Rows(self.options, model, branches[-1]), theta)

        results = None
        if backend.vectorizes:
            # If this fails, the loop finds the data sets and rows that are to blame.
            with suppress(*backend.support_errors, *backend.vectorize_errors):
                results = backend.vectorize(partial(one, False))(theta, *self.data)
        if results is None:
            columns = map(backend.rows, (theta, *self.data))
            each = [one(ledger.forgiving, *row) for row in zip(*columns, strict=True)]
            results = [backend.stack(column) for column in zip(*each, strict=True)]
        # Data sets in lock step share one count of rows: the dearest one's.
        ledger.merge(max(branches, key=lambda b: (b.rows, b.first_error, b.eps)))
        return results
