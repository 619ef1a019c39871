"""`Mode`: what `map_estimate` returns."""

from __future__ import annotations

from typing import Any, NamedTuple

from anygauss._backend.protocol import Array, Container, Tree
from anygauss._density.ledger import Evaluations
from anygauss._errors import Status
from anygauss._inference.modes import Peaks
from anygauss._positions.layout import Layout
from anygauss._positions.skeleton import Skeleton
from anygauss._results.scalars import plain, statuses


class ModeArrays(NamedTuple):
    """The peaks, the leaves of their positions, and the counts."""

    peaks: Peaks
    position: list[Array]
    evaluations: Evaluations


class ModeShape(NamedTuple):
    """The structures of the unconstrained position, and of the user's."""

    layout: Layout
    position: Skeleton


class Mode(Container):
    """Where the optimiser ended. With `starts`, each attribute has a leading axis."""

    _static: ModeShape
    _arrays: ModeArrays

    @property
    def position(self) -> Tree:
        """The end, in the user's coordinates."""
        return self._static.position.fill(
            self._static.layout.ops.backend, self._arrays.position
        )

    @property
    def unconstrained(self) -> Tree:
        """The same, unconstrained."""
        with self._static.layout.ops.on_device():
            return self._static.layout.unflatten(self._arrays.peaks.position)

    @property
    def log_density(self) -> Array:
        """The log density there, with the Jacobian if that was asked for."""
        return self._arrays.peaks.value

    @property
    def grad_norm(self) -> Array:
        """The length of its gradient in the unconstrained coordinates."""
        return self._arrays.peaks.grad_norm

    @property
    def iterations(self) -> Any:
        """The accepted steps."""
        return self._plain(self._arrays.peaks.iterations, int)

    @property
    def status(self) -> Any:
        """Why it stopped: a `Status`, or an integer array of them."""
        return statuses(self._static.layout.ops.backend, self._arrays.peaks.status)

    @property
    def converged(self) -> Any:
        """Whether this is a mode, to a hundredth of an sd or better."""
        with self._static.layout.ops.on_device():
            return self._plain(self._arrays.peaks.status, int) == int(Status.CONVERGED)

    @property
    def evaluations(self) -> Evaluations:
        """The rows asked of the target, over all starts."""
        return Evaluations(*(self._plain(n, int) for n in self._arrays.evaluations))

    def __repr__(self) -> str:
        names = "position", "log_density", "iterations", "status"
        return f"Mode({', '.join(f'{n}={getattr(self, n)!r}' for n in names)})"

    def _plain(self, value: Array, kind: Any) -> Any:
        return plain(self._static.layout.ops.backend, value, kind)
