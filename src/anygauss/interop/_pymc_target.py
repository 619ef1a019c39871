"""The adapter for PyMC."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from pymc.backends.arviz import find_constants
from pymc.logprob.transforms import ChainedTransform, CircularTransform

from anygauss._backend.protocol import Array
from anygauss._density.target import Target
from anygauss.interop import _refusals
from anygauss.interop._adapter import Adapter, Args, Completion
from anygauss.interop._export import Exporter, Groups
from anygauss.interop._pymc_functions import Data, Functions
from anygauss.interop._starts import Trial
from anygauss.interop._variables import Latent, Variables, one_row, row_of

_BATCH_ELEMENTS = 2**22


class PyMCTarget(Adapter):
    """A PyMC model, whose draws leave out the deterministic variables in `omitted`."""

    def __init__(self, model: Any, omitted: frozenset[str] = frozenset()) -> None:
        if not model.free_RVs:
            raise _refusals.no_latents()
        for value in model.discrete_value_vars:
            raise _refusals.discrete_latent(model.values_to_rvs[value].name)
        self._pymc, self._point = model, _initial_point(model)
        self._compiled = Functions(model, self._point)
        derived = [v for v in model.deterministics if v.name not in omitted]
        self._reported = self._compiled.report([*model.free_RVs, *derived])
        self._known_sizes = self._sizes()
        first = self._reported(one_row(self._point), self._compiled.data())
        latents = []
        for rv in model.free_RVs:
            leaf, shape = model.rvs_to_values[rv].name, first[rv.name].shape[1:]
            is_angle = _is_circular(model.rvs_to_transforms[rv])
            latents.append(
                Latent(rv.name, shape, leaf, self._point[leaf].shape, is_angle)
            )
        super().__init__(latents, first, "numpy", np.result_type(*self._point.values()))
        self.coords = LiveCoords(model)  # type: ignore[assignment]
        self.dims = {k: v for k, v in _dims(model).items() if k in first}

    def find_init(self) -> Variables:
        """Give a start that works, close to the model's initial point."""
        return self.constrain(self._choose_start(self._point))

    def _constrain(self, theta: Variables, args: Args) -> Variables:
        reported = self._report(theta, args)
        return {latent.name: reported[latent.name] for latent in self._latents}

    def _unconstrain(self, position: Variables, args: Args) -> Variables:
        self._require_same_shapes()
        data = self._compiled.data()
        return row_of(self._compiled.unconstrain(one_row(position), data), 0)

    def _report(self, theta: Variables, args: Args) -> Variables:
        self._require_same_shapes()
        return row_of(self._report_rows(one_row(theta), self._compiled.data(), 0), 0)

    def _report_rows(self, rows: Variables, data: Data, seed: int) -> Variables:
        return self._reported(rows, data, seed)

    def _log_density(self, theta: Variables, args: Args, jacobian: bool) -> Array:
        self._require_same_shapes()
        return self._compiled.values(one_row(theta), jacobian)[0]

    def _attempt(self, args: Args) -> Callable[[Variables], Trial]:
        compiled = self._compiled

        @np.errstate(all="ignore")
        def attempt(theta: Variables) -> Trial:
            try:
                if not compiled.differentiable:
                    return Trial(float(compiled.values(one_row(theta), True)[0]), {})
                values, gradients = compiled.values_and_gradients(one_row(theta), True)
            except self._library.support_errors as error:
                return Trial(-math.inf, {}, str(error).partition("\n")[0])
            return Trial(float(values[0]), gradients)

        _ = compiled.differentiable  # What compiling raises is no start's fault.
        return attempt

    def _faulty_terms(self, theta: Variables, args: Args) -> list[str]:
        try:
            terms = self._compiled.terms(one_row(theta), self._compiled.data())
        except self._library.support_errors:
            return []  # The trial's reason says what failed.
        return [name for name, term in terms.items() if not np.isfinite(term).all()]

    def _named_data(self, args: Args) -> dict[str, Any]:
        return self._data_groups(self._compiled.data())["observed_data"] | (
            find_constants(self._pymc)
        )

    def _plain_target(self, jacobian: bool, seed: int) -> Target:
        if self.args:
            raise TypeError(
                "a PyMC model takes no args: change its data by pm.set_data"
            )
        self._require_same_shapes()
        compiled = self._compiled
        with_gradients = partial(compiled.values_and_gradients, jacobian=jacobian)
        dim = sum(value.size for value in self._point.values())
        return Target(
            partial(compiled.values, jacobian=jacobian),
            batched=True,
            value_and_grad=with_gradients if compiled.differentiable else None,
            postprocess=partial(self._report_rows, data=compiled.data(), seed=seed),
            # Rows are evaluated one by one, so the data's size does not matter.
            batch_size=max(1, _BATCH_ELEMENTS // dim),
        )

    def _completion(self) -> Completion:
        data, constants = self._compiled.data(), find_constants(self._pymc)

        def groups() -> Groups:
            # Without the constants, PyMC's predictions would redraw what depends on them.
            return self._data_groups(data) | {"constant_data": constants}

        def pointwise(draws: Variables) -> Variables:
            return (
                self._compiled.pointwise(draws, data) if self._pymc.observed_RVs else {}
            )

        return Exporter(groups, pointwise, _dims(self._pymc))

    def _data_groups(self, data: Data) -> Groups:
        if not self._pymc.observed_RVs:
            return {"observed_data": {}}
        observed = self._compiled.observed(one_row(self._point), data)
        return {"observed_data": row_of(observed, 0)}

    def _require_same_shapes(self) -> None:
        """Raise if `set_data` has resized a variable, whose shape was compiled in."""
        if (sizes := self._sizes()) == self._known_sizes:
            return
        point = _initial_point(self._pymc)
        for latent in self._latents:
            if (shape := point[latent.leaf].shape) != latent.leaf_shape:
                raise ValueError(
                    f"new data changed the shape of {latent.name!r} from"
                    f" {latent.leaf_shape} to {shape}: call from_pymc again"
                )
        self._known_sizes = sizes

    def _sizes(self) -> list[Any]:
        """Give what the variables' shapes can follow: the data's, and its scalars."""
        return [x.shape or x.item() for x in self._compiled.data().values()]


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


def _initial_point(model: Any) -> Variables:
    """Give the value variables' initial values, with 0 for any that has none."""
    with np.errstate(all="ignore"):  # An ordered variable starts with gaps of 0.
        point = model.initial_point(random_seed=0)
    return {
        v.name: np.asarray(np.nan_to_num(point[v.name], posinf=0, neginf=0))
        for v in model.value_vars
    }


def _dims(model: Any) -> dict[str, list[str]]:
    return {
        name: [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(dims)]
        for name, dims in model.named_vars_to_dims.items()
    }


def _is_circular(transform: Any) -> bool:
    if isinstance(transform, ChainedTransform):
        return _is_circular(transform.transform_list[-1])
    return isinstance(transform, CircularTransform)
