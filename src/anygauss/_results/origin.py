"""What a result keeps of the call that made it, other than arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from anygauss._density.turns import Turns
from anygauss._fit.driver import Progress
from anygauss._positions.layout import label
from anygauss._positions.skeleton import Skeleton
from anygauss._results.reporter import Reporter, pickles


class Earlier(NamedTuple):
    """What `fit` needs to go on, as NumPy arrays."""

    progress: Progress
    turns: Turns | None


@dataclass(frozen=True, eq=False)
class Origin:
    """The static part of an `Approximation`.

    Attributes:
        names: The user's name for each leaf that an adapter's library renames.
        first_error: The first exception that the density raised, in words.
        export: An adapter's additions for ArviZ.
    """

    method: str
    reporter: Reporter
    draws: Skeleton
    coords: dict[str, Any]
    dims: dict[str, Any]
    names: dict[str, str]
    first_error: str
    export: Callable[..., Any] | None
    earlier: Earlier | None

    def name_coordinates(self, coordinates: Iterable[int]) -> tuple[str, ...]:
        """Name unconstrained coordinates as the summary names their elements.

        A constraint that mixes a leaf's elements leaves only the leaf's name.
        """
        layout, found = self.reporter.layout, []
        for coordinate in coordinates:
            leaf, place = layout.element(int(coordinate))
            name = label(layout.paths[leaf])
            name = self.names.get(name, name)
            elementwise = (
                place and getattr(self.reporter.constraints[leaf], "axes", 0) == 0
            )
            found.append(
                f"{name}[{','.join(map(str, place))}]" if elementwise else name
            )
        return tuple(dict.fromkeys(found))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"export": self.export if pickles(self.export) else None}
