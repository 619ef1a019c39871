"""The adapter for Bambi, which centres its predictors and then undoes that."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from anygauss._backend.protocol import Array
from anygauss._density.target import Export
from anygauss.interop._adapter import Args, Completion
from anygauss.interop._pymc_functions import Data
from anygauss.interop._pymc_target import PyMCTarget
from anygauss.interop._variables import Variables, one_row, row_of


class Centring(NamedTuple):
    """One linear predictor's intercept and slopes, and its columns' means."""

    intercept: str
    slopes: list[str]
    means: Array

    def shift(self, rows: Variables) -> Array:
        """Give the centred intercept less the user's, for each row."""
        count, *levels = rows[self.intercept].shape
        slopes = [rows[name].reshape(count, -1, *levels) for name in self.slopes]
        shift = np.tensordot(self.means, np.concatenate(slopes, axis=1), (0, 1))
        return shift.astype(rows[self.intercept].dtype)


class BambiTarget(PyMCTarget):
    """A built Bambi model."""

    def __init__(self, model: Any) -> None:
        self._centrings = [
            Centring(
                _name(part.component.intercept_term),
                list(map(_name, part.component.common_terms.values())),
                part.design_matrix_without_intercept.mean(axis=0),
            )
            for part in model.backend.distributional_components.values()
            if part.design_matrix_without_intercept is not None
        ]
        # The likelihood's parameters have a value for each observation.
        super().__init__(model.backend.model, frozenset(model.family.likelihood.params))

    def _unconstrain(self, position: Variables, args: Args) -> Variables:
        rows = one_row(position)
        centred = {
            c.intercept: rows[c.intercept] + c.shift(rows) for c in self._centrings
        }
        return super()._unconstrain(row_of(rows | centred, 0), args)

    def _report_rows(self, rows: Variables, data: Data, seed: int) -> Variables:
        rows = super()._report_rows(rows, data, seed)
        return rows | {
            c.intercept: rows[c.intercept] - c.shift(rows) for c in self._centrings
        }

    def _completion(self) -> Completion:
        return partial(_as_bambi_does, super()._completion(), list(self._pymc.coords))


def _as_bambi_does(
    complete: Completion,
    order: list[str],
    export: Export,
    draws: Variables,
    log_likelihood: bool,
) -> Export:
    """Drop the offsets, and put axes in the model's order, with grouping factors last."""
    export = complete(export, draws, log_likelihood)
    rank = {dim: (dim.endswith("__factor_dim"), i) for i, dim in enumerate(order)}
    posterior, dims = {}, dict(export.dims)
    for name, values in export.groups["posterior"].items():
        if name.endswith("_offset"):
            dims.pop(name, None)
            continue
        if len(own := dims.get(name, ())) > 1 and set(own) <= rank.keys():
            dims[name] = sorted(own, key=rank.__getitem__)
            values = values.transpose(0, 1, *(2 + own.index(d) for d in dims[name]))
        posterior[name] = values
    return Export(export.groups | {"posterior": posterior}, export.coords, dims)


def _name(term: Any) -> str:
    return term.alias or term.name
