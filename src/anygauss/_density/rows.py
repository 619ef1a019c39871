"""Calling the user's functions on `[n, d]` rows, for one data set."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from anygauss._backend.protocol import Array, Shape
from anygauss._density.ledger import Ledger
from anygauss._density.pullback import pull_back
from anygauss._density.target import Model
from anygauss._positions.layout import Layout, type_name
from anygauss._positions.transform import Transform


class EvaluationOptions(NamedTuple):
    """How a target's functions are called."""

    layout: Layout
    batched: bool
    jacobian: bool


RAISED = math.inf
"""The value of a row at which the user's function raised."""


class FlatGradient(ABC):
    """A batched `value_and_grad` whose library works on flat rows, and raises for none."""

    @abstractmethod
    def of_rows(self, layout: Layout) -> Callable[[Array], tuple[Array, Array]]:
        """Give the same function of `[n, d]` rows, with no structure to build and undo."""


class Rows:
    """Evaluates rows. The caller counts them, and this counts any that it tries again."""

    def __init__(
        self, options: EvaluationOptions, model: Model, ledger: Ledger
    ) -> None:
        self.options, self.model, self.ledger = options, model, ledger
        self.transform = Transform(options.layout, model.constraints)
        self.ops = options.layout.ops
        self.backend, self.xp = self.ops.backend, self.ops.xp
        self._vectorized = self.backend.vectorizes
        self._in_doubles = self.ops.dtype is np.dtype(np.float64)
        own, self._flat = model.value_and_grad, None
        if isinstance(own, FlatGradient) and not self.transform.bounded:
            self._flat = own.of_rows(options.layout)

    def values(self, theta: Array) -> Array:
        """Give the log densities, `[n]`."""
        parameters, log_jacobian = self._constrain(theta)
        (values,) = self._map(self._value, parameters, lambda _: [()])
        return values if log_jacobian is None else values + log_jacobian

    values_together = values

    def values_and_gradients(self, theta: Array) -> tuple[Array, Array]:
        """Give them with their gradients, the user's or else autodiff's."""
        if self._flat is not None:
            return self._flat(theta)
        if self.model.value_and_grad is None:
            return self.backend.value_and_grad(self.values, theta)
        parameters, log_jacobian = self._constrain(theta)
        values, *gradients = self._map(
            self._value_and_grad,
            parameters,
            lambda leaves: [(), *(tuple(leaf.shape[1:]) for leaf in leaves)],
        )
        gradient = pull_back(self.transform, theta, gradients, self.options.jacobian)
        return values if log_jacobian is None else values + log_jacobian, gradient

    def _constrain(self, theta: Array) -> tuple[list[Array], Array | None]:
        """Give finite parameters, and what to add: NaN where a row overflowed."""
        if not self.transform.bounded:
            return self.options.layout.split(theta), None
        xp, rows = self.xp, theta.shape[0]
        parameters, log_jacobian = self.transform.forward(theta)
        added: Any = (
            log_jacobian if self.options.jacobian else self.ops.full((rows,), 0)
        )
        for parameter_index in self.transform.bounded:
            leaf = parameters[parameter_index]
            finite = xp.isfinite(leaf)
            # A library that vectorises may be mapping these very rows over data sets.
            if self.backend.vectorizes or not self.ops.known_all_true(finite):
                parameters[parameter_index] = xp.where(finite, leaf, 1.0)
                flat = xp.reshape(finite, (rows, math.prod(leaf.shape[1:])))
                added = xp.where(xp.all(flat, axis=-1), added, math.nan)
        return parameters, added

    def _map(
        self,
        function: Callable[[Sequence[Array], Shape], list[Array]],
        parameters: list[Array],
        shapes_of: Callable[[list[Array]], list[Shape]],
    ) -> list[Array]:
        """Apply `function` to all rows at once if it can be, splitting where it fails."""
        backend, ledger, rows = self.backend, self.ledger, parameters[0].shape[0]
        # Mapping has a fixed cost, which a single row does not repay.
        if not (self.options.batched or (self._vectorized and rows > 1)):
            return self._loop(function, parameters, shapes_of)

        errors = backend.support_errors if ledger.forgiving else ()
        copies = [backend.copy(leaf) for leaf in parameters]  # The user may write.
        try:
            if self.options.batched:
                return function(copies, (rows,))
            errors += backend.vectorize_errors
            return backend.vectorize(lambda *row: function(row, ()))(*copies)
        except errors as error:
            if rows == 1:
                ledger.forgive(error)
                return [self.ops.full((1, *s), RAISED) for s in shapes_of(parameters)]

        if not ledger.admit(rows):
            return [self.ops.full((rows, *s), math.nan) for s in shapes_of(parameters)]
        if not self.options.batched and (rows <= 8 or not ledger.forgiving):
            results = self._loop(function, parameters, shapes_of)
            if self.xp.all(self.xp.isfinite(results[0])):
                self._vectorized = False  # No row was to blame.
            return results
        halves = [
            self._map(function, [leaf[half, ...] for leaf in parameters], shapes_of)
            for half in (slice(None, rows // 2), slice(rows // 2, None))
        ]
        return [self.xp.concat(pair) for pair in zip(*halves, strict=True)]

    def _loop(
        self,
        function: Callable[[Sequence[Array], Shape], list[Array]],
        parameters: list[Array],
        shapes_of: Callable[[list[Array]], list[Shape]],
    ) -> list[Array]:
        backend, results = self.backend, []
        errors = backend.support_errors if self.ledger.forgiving else ()
        columns = [backend.rows(backend.copy(leaf)) for leaf in parameters]
        for row in zip(*columns, strict=True):
            try:
                results.append(function(row, ()))
            except errors as error:
                self.ledger.forgive(error)
                shapes = shapes_of(parameters)
                results.append([self.ops.full(shape, RAISED) for shape in shapes])
        return [backend.stack(column) for column in zip(*results, strict=True)]

    def _value(self, parameters: Sequence[Array], batch_shape: Shape) -> list[Array]:
        model = self.model
        value = model.log_density(
            self.transform.build(parameters, batch_shape), *model.args
        )
        return [self._checked(value, batch_shape, "log_density")]

    def _value_and_grad(
        self, parameters: Sequence[Array], batch_shape: Shape
    ) -> list[Array]:
        model: Any = self.model
        result = model.value_and_grad(
            self.transform.build(parameters, batch_shape), *model.args
        )
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise TypeError(
                f"value_and_grad must return (value, gradient), got {type_name(result)}"
            )
        layout, name = self.options.layout, "value_and_grad's gradient"
        try:
            gradients = layout.match(result[1], name)
        except ValueError as error:
            raise WrongResult(*error.args) from None
        for parameter_index, index in enumerate(layout.parameters):
            if gradients[parameter_index].shape != parameters[parameter_index].shape:
                raise WrongResult(
                    f"{layout.locate(name, index)} must have the position's shape,"
                    f" {tuple(parameters[parameter_index].shape)}, got"
                    f" {tuple(gradients[parameter_index].shape)}"
                )
        # The user may hand back the same buffer every time.
        value = self._checked(result[0], batch_shape, "value_and_grad")
        return [value, *map(self.backend.copy, gradients)]

    def _checked(self, value: Any, batch_shape: Shape, source: str) -> Array:
        """Give a returned log density as an array of shape `batch_shape`, or raise."""
        ops, backend = self.ops, self.backend
        if type(value) is np.float64 and self._in_doubles and not batch_shape:
            return value  # The usual case in the one loop that runs row by row.
        if isinstance(value, tuple) and source == "log_density":
            raise TypeError(
                "log_density must return the log density alone, and returned a tuple. For"
                " derived quantities write Target(log_density, postprocess=lambda x: ...),"
                " and for a gradient Target(log_density, value_and_grad=...)."
            )
        if not backend.owns(value):
            listed = batch_shape and type(value) is list and not backend.differentiates
            if not (isinstance(value, Real) or listed):
                raise TypeError(
                    f"{source} returned a {type_name(value)}, but the position is made"
                    f" of {backend.name} arrays. To use another library, give init"
                    " its arrays, or name it in Target(backend=...)."
                )
            value = ops.array(value)
        if value.dtype != ops.dtype:
            if self.xp.isdtype(value.dtype, "complex floating"):
                raise TypeError(
                    f"{source} returned dtype {value.dtype}, not a real one"
                )
            if self.xp.isdtype(value.dtype, "real floating"):
                eps = float(self.xp.finfo(value.dtype).eps)
                self.ledger.eps = max(self.ledger.eps, eps)
            value = ops.as_float(value)
        shape = tuple(value.shape)
        if shape != batch_shape:
            # Axes of length 1 may be added, or dropped as SciPy's `logpdf` does.
            leads = not shape or shape[: len(batch_shape)] == batch_shape
            if not leads or math.prod(shape) != math.prod(batch_shape):
                raise WrongResult(_wrong_shape(source, shape, batch_shape))
            value = self.xp.reshape(value, batch_shape)
        return backend.copy(value)


class WrongResult(Exception):
    """A `ValueError` on its way out, which must not pass for a support error."""


def _wrong_shape(source: str, shape: Shape, batch_shape: Shape) -> str:
    if batch_shape:
        return (
            f"with batched=True, {source} must return one value for each row: shape"
            f" {batch_shape}, got {shape}. Sum over the other axes only, or leave batched out."
        )
    return (
        f"{source} must return a scalar, got shape {shape}. Is a sum missing? If it"
        " takes a leading axis of positions, pass Target(batched=True)."
    )
