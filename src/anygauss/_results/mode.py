"""`Mode`: what `map_estimate` returns."""

from __future__ import annotations

from typing import Any, NamedTuple

from anygauss._backend.protocol import Array, Container, Tree
from anygauss._density.density import Evaluations
from anygauss._errors import Status
from anygauss._inference.modes import Peaks
from anygauss._positions.transform import Transform
from anygauss._results.reporter import Reporter
from anygauss._results.scalars import plain


class ModeArrays(NamedTuple):
    """The peaks, and the counts."""

    peaks: Peaks
    evaluations: Evaluations


class Mode(Container):
    """Where the optimiser ended. With `starts`, each attribute has a leading axis."""

    _static: Reporter
    _arrays: ModeArrays
    _restored: Tree = None

    @property
    def position(self) -> Tree:
        """The end, in the user's coordinates."""
        if self._restored is not None:
            return self._restored
        transform = Transform(self._static.layout, self._static.constraints)
        return transform.build(
            self._arrays.peaks.constrained, tuple(self.log_density.shape)
        )

    @property
    def unconstrained(self) -> Tree:
        """The same, unconstrained."""
        return self._static.layout.build(self._arrays.peaks.unconstrained)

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
        return self._plain(self._arrays.peaks.status, Status)

    @property
    def converged(self) -> Any:
        """Whether this is a mode, to a hundredth of an sd or better."""
        return self.status == int(Status.CONVERGED)

    @property
    def evaluations(self) -> Evaluations:
        """The rows asked of the target, over all starts."""
        return Evaluations(*(self._plain(n, int) for n in self._arrays.evaluations))

    def __repr__(self) -> str:
        names = "position", "log_density", "iterations", "status"
        return f"Mode({', '.join(f'{n}={getattr(self, n)!r}' for n in names)})"

    def _plain(self, value: Array, kind: Any) -> Any:
        return plain(self._static.layout.ops.backend, value, kind)
