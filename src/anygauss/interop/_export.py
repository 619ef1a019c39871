"""What an adapter adds to `to_arviz`: the data, and the log likelihood."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

from anygauss._density.target import Export
from anygauss.interop._variables import Variables

Groups = dict[str, Variables]


class Exporter:
    """Completes an `Export` from the model, as it was when the fit began.

    Args:
        data: Gives `observed_data`, and perhaps `constant_data`.
        pointwise: From `[n, ...]` unconstrained leaves to each observed variable's log
            likelihood, `[n, ...]`. Or else a string that says why there is none.
        dims: The names of the data's axes.
    """

    def __init__(
        self,
        data: Callable[[], Groups],
        pointwise: Callable[[Variables], Variables] | str,
        dims: dict[str, Any] | None = None,
    ) -> None:
        self._data, self._pointwise, self._dims = data, pointwise, dims or {}

    def __call__(
        self, export: Export, draws: Variables, log_likelihood: bool
    ) -> Export:
        """Give the export with its new groups."""
        added = {name: group for name, group in self._groups.items() if group}
        if log_likelihood:
            lead = next(iter(export.groups["posterior"].values())).shape[:2]
            added["log_likelihood"] = {
                name: terms.reshape(*lead, *terms.shape[1:])
                for name, terms in self._log_likelihood(draws).items()
            }
        names = {name for group in added.values() for name in group}
        dims = {name: axes for name, axes in self._dims.items() if name in names}
        return Export(export.groups | added, export.coords, dims | export.dims)

    def __getstate__(self) -> dict[str, Any]:
        return {
            "_groups": self._groups,
            "_dims": self._dims,
            "_pointwise": "the model is not pickled with a result: call"
            " to_arviz(log_likelihood=True) first, and save what that gives",
        }

    @cached_property
    def _groups(self) -> Groups:
        return self._data()

    def _log_likelihood(self, draws: Variables) -> Variables:
        if isinstance(self._pointwise, str):
            raise ValueError(f"there is no log likelihood, since {self._pointwise}")
        if not (terms := self._pointwise(draws)):
            raise ValueError(
                "there is no log likelihood, since the model has no observed variable."
                " A factor or a Potential does not count as one."
            )
        return terms


def without_data(call: str) -> Exporter:
    """Make the exporter of a call that has no one, concrete data set."""
    return Exporter(dict, f"{call} keeps no data: call fit on the one data set")
