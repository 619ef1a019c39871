"""The adapter for Stan."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from anygauss._backend.protocol import Array
from anygauss._density.target import Export, Target
from anygauss.interop import _refusals
from anygauss.interop._adapter import Adapter, Args, Completion
from anygauss.interop._stan_names import columns_of, unconstrained_shapes
from anygauss.interop._stan_rows import StanRows
from anygauss.interop._starts import Trial
from anygauss.interop._variables import (
    Latent,
    PackedGradient,
    Packing,
    Variables,
    one_row,
    row_of,
)

_BATCH_ELEMENTS = 2**22


class StanTarget(Adapter):
    """A `bridgestan.StanModel`."""

    def __init__(self, model: Any) -> None:
        if not model.param_unc_num():
            raise _refusals.no_latents()
        self._rows = StanRows(model)
        self._parameters = columns_of(model.param_names())
        self._columns = columns_of(model.param_names(include_tp=True, include_gq=True))
        leaves = unconstrained_shapes(model.param_unc_names())
        self._packing = Packing(leaves, np.float64)
        latents = []
        for name, columns in self._parameters.items():
            # A tuple's members share a leaf, and a simplex of one element has none.
            leaf = name.partition(":")[0]
            leaf = leaf if leaf in leaves else next(iter(leaves))
            latents.append(Latent(name, columns.shape, leaf, leaves[leaf]))
        super().__init__(latents, self._columns, "numpy", np.float64)
        self._theta = self._choose_start()
        self._latents = [x._replace(is_angle=self._repeats(x)) for x in latents]

    def find_init(self) -> Variables:
        """Give a start that works."""
        return self.constrain(self._theta)

    def _constrain(self, theta: Variables, args: Args) -> Variables:
        flat = self._rows.parameters(self._flat(theta))
        return {k: np.asarray(flat[columns]) for k, columns in self._parameters.items()}

    def _unconstrain(self, position: Variables, args: Args) -> Variables:
        if (row := self._try_unconstrain(position)) is not None:
            return row_of(self._packing.split(row[None]), 0)
        # Stan does not say which parameter is out of bounds. It is one that a good
        # start's value would cure, or else one that would spoil a good start.
        good, attempt = self._constrain(self._theta, args), self._try_unconstrain
        cures = [k for k in good if attempt(position | {k: good[k]}) is not None]
        spoils = [k for k in good if attempt(good | {k: position[k]}) is None]
        blamed = [k for k in cures if k in spoils] or cures or spoils or list(good)
        leaves = {x.leaf for x in self._latents if x.name in blamed}
        return self._theta | {k: self._theta[k] * math.nan for k in leaves}

    def _report(self, theta: Variables, args: Args) -> Variables:
        return row_of(self._draws(one_row(theta), 0), 0)

    def _log_density(self, theta: Variables, args: Args, jacobian: bool) -> Array:
        return self._values(one_row(theta), jacobian)[0]

    def _attempt(self, args: Args) -> Callable[[Variables], Trial]:
        def attempt(theta: Variables) -> Trial:
            (value,), gradient = self._gradient(True)(one_row(theta))
            reason = "" if np.isfinite(value) else self._rows.reason(self._flat(theta))
            return Trial(float(value), gradient, reason)

        return attempt

    def _faulty_terms(self, theta: Variables, args: Args) -> list[str]:
        return []  # Stan's reason gives the line instead.

    def _named_data(self, args: Args) -> dict[str, Any]:
        return _arrays_of(self._rows.model.data)

    def _plain_target(self, jacobian: bool, seed: int) -> Target:
        if self.args:
            raise TypeError("a Stan model takes no args: give from_stan the new data")
        return Target(
            partial(self._values, jacobian=jacobian),
            batched=True,
            value_and_grad=self._gradient(jacobian),
            postprocess=partial(self._draws, seed=seed),
            # Rows are evaluated one by one, so the data's size does not matter.
            batch_size=max(1, _BATCH_ELEMENTS // self._packing.dim),
        )

    def _completion(self) -> Completion:
        return partial(_complete, self._rows.model.data)

    def _values(self, theta: Variables, jacobian: bool) -> Array:
        return self._rows.values(self._packing.join(theta), jacobian)

    def _gradient(self, jacobian: bool) -> PackedGradient:
        function = partial(self._rows.values_and_gradients, jacobian=jacobian)
        return PackedGradient(self._packing, function)

    def _draws(self, theta: Variables, seed: int) -> Variables:
        draws = self._rows.draws(self._packing.join(theta), seed)
        return {name: draws[:, columns] for name, columns in self._columns.items()}

    def _flat(self, theta: Variables) -> Array:
        return self._packing.join(one_row(theta))[0]

    def _try_unconstrain(self, position: Variables) -> Array | None:
        flat = np.empty(sum(columns.size for columns in self._parameters.values()))
        for name, columns in self._parameters.items():
            flat[columns] = position[name]
        return self._rows.unconstrain(flat)

    def _repeats(self, latent: Latent) -> bool:
        """Say whether a parameter is an angle, which Stan has no type to declare.

        It is if it is unbounded, and the density comes back to its value after a whole
        turn of any element, but not after part of one.
        """
        start, columns = self._flat(self._theta), self._packing.slices[latent.leaf]

        def change(steps: Array) -> float:
            rows = np.stack([start, start])
            rows[1, columns] += steps
            before, after = self._rows.values(rows, True)
            return abs(after - before) / (1 + abs(before))

        # Each element goes round a different number of times.
        turns = np.random.default_rng(0).integers(1, 9, columns.stop - columns.start)
        with suppress(IndexError):  # Far out, a program may index out of range.
            return all(change(2 * math.pi * k) < 1e-11 for k in (1, -turns)) and (
                change(1.0) > 1e-8
            )
        return False


def _complete(
    data: str, export: Export, draws: Variables, log_likelihood: bool
) -> Export:
    """Add the program's data, and move `log_lik` to its own group."""
    groups, dims = dict(export.groups), export.dims
    if observed := _arrays_of(data):
        groups["observed_data"] = observed
    if log_likelihood:
        posterior = groups["posterior"] = dict(groups["posterior"])
        if "log_lik" not in posterior:
            raise ValueError(
                "there is no log likelihood, since the program has no generated"
                " quantity log_lik. Add one, with a term for each observation."
            )
        groups["log_likelihood"] = {"log_lik": posterior.pop("log_lik")}
    return Export(groups, export.coords, dims)


def _arrays_of(data: str) -> Variables:
    """Read Stan's JSON, in which NaN and infinities may be strings. Tuples are left out."""
    arrays = {}
    for name, value in json.loads(data or "{}").items():
        with suppress(TypeError, ValueError):
            array = np.array(value)
            arrays[name] = array if array.dtype.kind in "if" else array.astype(float)
    return arrays
