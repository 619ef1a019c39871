"""A PyMC model's compiled functions, called on rows of positions."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from pymc.pytensorf import join_nonshared_inputs
from pytensor.compile import SharedVariable
from pytensor.gradient import NullTypeGradError
from pytensor.graph import graph_inputs
from pytensor.tensor.random.type import RandomType

from anygauss._backend.protocol import Array
from anygauss.interop import _refusals

Variables = dict[str, Array]

# A PyTensor function keeps its inputs and temporaries in storage of its own.
_ONE_CALLER = threading.RLock()


class CompiledModel:
    """The log density, gradient and draws of `[n, ...]` value variables.

    Attributes:
        start: The model's initial point, in its own order.
        differentiable: Whether PyTensor could differentiate the density.
        dims: The names of the axes of each reported variable that has them.
    """

    def __init__(self, model: Any) -> None:
        _check(model)
        self.model, self.start = model, self._initial_point(model)
        self._shapes = {name: value.shape for name, value in self.start.items()}
        self._dtype = np.result_type(*self.start.values())
        self._names = [v.name for v in (*model.free_RVs, *model.deterministics)]
        self.dims = {
            name: [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(dims)]
            for name, dims in model.named_vars_to_dims.items()
            if name in self._names
        }
        inputs = graph_inputs(model.free_RVs)
        self._data = [v for v in inputs if _is_shared(v) and not _is_generator(v)]
        self._known_sizes = self._sizes()
        try:
            self._value_and_grad = self._compile_density(compute_grads=True)
        except (NotImplementedError, NullTypeGradError):
            self._value_and_grad = None
        self.differentiable = self._value_and_grad is not None

    def log_density(self, position: Variables) -> Array:
        """Give the log densities, `[n]`, Jacobians included."""
        return self._over_rows(self._value, position)[0]

    def value_and_grad(self, position: Variables) -> tuple[Array, Variables]:
        """Give them with their gradients."""
        values, flat = self._over_rows(self._value_and_grad, position)
        gradients, start = {}, 0
        for name, shape in self._shapes.items():
            stop = start + math.prod(shape)
            gradients[name] = flat[:, start:stop].reshape(len(flat), *shape)
            start = stop
        return values, gradients

    def report(self, position: Variables) -> Variables:
        """Give the constrained free variables and the deterministic ones."""
        columns = self._over_rows(self._reported, position)
        return dict(zip(self._names, columns, strict=True))

    @cached_property
    def _value(self) -> Any:
        return self._compile_density(compute_grads=False)

    @cached_property
    def _reported(self) -> Any:
        model = self.model
        outputs = model.replace_rvs_by_values([model[name] for name in self._names])
        outputs, flat = join_nonshared_inputs(self.start, outputs, model.value_vars)
        return model.compile_fn(outputs, inputs=[flat], point_fn=False, random_seed=0)

    def _compile_density(self, compute_grads: bool) -> Any:
        # This is the very graph of PyMC's NUTS, so the two share PyTensor's cache.
        with self.model:
            return self.model.logp_dlogp_function(
                ravel_inputs=True, initial_point=self.start, compute_grads=compute_grads
            )._pytensor_function

    def _over_rows(self, function: Any, position: Variables) -> list[Array]:
        """Call a function of the flat vector on each row, and stack each output."""
        self._require_same_shapes()
        rows = self._join(position)
        function.trust_input = True  # Checking a row takes longer than a small model.
        with _ONE_CALLER:
            results = list(map(function, rows))
        return [np.array(column) for column in zip(*results, strict=True)]

    def _join(self, position: Variables) -> Array:
        pieces = []
        for name, shape in self._shapes.items():
            leaf = np.asarray(position[name])
            if leaf.shape[1:] != shape or not leaf.ndim:
                raise ValueError(
                    f"{name!r} must have an axis of rows and then shape {shape},"
                    f" got shape {leaf.shape}"
                )
            pieces.append(leaf.reshape(len(leaf), math.prod(shape)))
        return np.ascontiguousarray(np.concatenate(pieces, axis=1), self._dtype)

    def _require_same_shapes(self) -> None:
        """Raise if `set_data` has resized a variable, whose shape was compiled in."""
        if (sizes := self._sizes()) == self._known_sizes:
            return
        for name, value in self._initial_point(self.model).items():
            if value.shape != self._shapes[name]:
                raise ValueError(
                    f"new data changed the shape of {name!r} from {self._shapes[name]}"
                    f" to {value.shape}: call from_pymc again"
                )
        self._known_sizes = sizes

    def _sizes(self) -> list[Any]:
        """Give what the variables' shapes can follow: the data's, and its scalars."""
        values = (variable.get_value(borrow=True) for variable in self._data)
        return [value.shape or value.item() for value in values]

    @staticmethod
    def _initial_point(model: Any) -> Variables:
        point = model.initial_point(random_seed=0)
        return {v.name: np.asarray(point[v.name]) for v in model.value_vars}


class LiveCoords(Mapping[str, Any]):
    """A model's labelled coords as they are now, since `set_data` may replace them."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def __getitem__(self, name: str) -> Any:
        return self._labelled()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._labelled())

    def __len__(self) -> int:
        return len(self._labelled())

    def _labelled(self) -> dict[str, Any]:
        return {k: v for k, v in self._model.coords.items() if v is not None}


def _check(model: Any) -> None:
    if not model.free_RVs:
        raise _refusals.no_latents()
    for value in model.discrete_value_vars:
        raise _refusals.discrete_latent(model.values_to_rvs[value].name)
    variables = [*model.basic_RVs, *model.potentials]
    terms = zip(variables, model.logp(variables, sum=False), strict=True)
    random = [
        v.name for v, term in terms if any(map(_is_generator, graph_inputs([term])))
    ]
    if random:
        raise _refusals.random_density(random)


def _is_shared(variable: Any) -> bool:
    return isinstance(variable, SharedVariable)


def _is_generator(variable: Any) -> bool:
    return isinstance(variable.type, RandomType)
