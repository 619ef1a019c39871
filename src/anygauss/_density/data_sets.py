"""Calling the user's functions on `[sets, n, d]` rows, each with its own data."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from anygauss._backend.protocol import Array
from anygauss._backend.registry import is_array
from anygauss._density.rows import Calling, Rows
from anygauss._density.target import Model
from anygauss._positions.skeleton import take_arrays


def has_rows(leaf: object) -> bool:
    """Say whether a leaf of `fit_many`'s `args` has a row for each data set."""
    return is_array(leaf) and getattr(leaf, "ndim", 0) > 0


class DataSets:
    """What `Rows` is to one data set, for those along the leading axis of `args`."""

    def __init__(self, calling: Calling, model: Model) -> None:
        self.calling, self.model, self.ops = calling, model, calling.layout.ops
        self.backend = self.ops.backend
        self.data, self._skeleton = take_arrays(self.backend, model.args, has_rows)
        self.forgiving, self.eps = True, self.ops.eps

    def subset(self, indices: Array) -> DataSets:
        """Keep some of the data sets."""
        data = [self.ops.xp.take(array, indices, axis=0) for array in self.data]
        args = self._skeleton.fill(self.backend, data)
        return DataSets(self.calling, self.model._replace(args=args))

    def values(self, theta: Array) -> Array:
        """Give the log densities, `[sets, n]`."""
        return self.map(lambda rows, theta: (rows.values(theta),), theta)[0]

    def values_and_gradients(self, theta: Array) -> Any:
        """Give them with their gradients."""
        if self.model.value_and_grad is None:
            return self.backend.value_and_grad(self.values, theta)
        return self.map(Rows.values_and_gradients, theta)

    def map(self, function: Callable[[Rows, Array], Any], theta: Array) -> Any:
        """Stack the tuples that `function` gives for each data set and its rows."""
        backend = self.backend

        def one(forgiving: bool, theta: Array, *data: Array) -> Any:
            args = self._skeleton.fill(backend, data)
            rows = Rows(self.calling, self.model._replace(args=args))
            rows.forgiving = forgiving
            result = function(rows, theta)
            self.eps = max(self.eps, rows.eps)
            return result

        if backend.vectorizes:
            try:
                return backend.vectorize(lambda *a: one(False, *a))(theta, *self.data)
            except backend.support_errors + backend.vectorize_errors:
                pass  # The loop finds the data sets and rows that are to blame.
        columns = map(backend.rows, (theta, *self.data))
        results = [one(self.forgiving, *row) for row in zip(*columns, strict=True)]
        return [backend.stack(column) for column in zip(*results, strict=True)]
