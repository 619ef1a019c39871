"""What the calls of a user's functions have cost, and what they have shown."""

from __future__ import annotations

from typing import Any, NamedTuple


class Evaluations(NamedTuple):
    """The rows asked of the target.

    Attributes:
        density: Rows of the density alone.
        gradient: Rows of the density and its gradient. A differenced one counts once.
        rejected: Those of both kinds that lay outside the support.
        rows: All that your functions were given, with differences, padding and retries.
            This is what `max_evaluations` limits.
    """

    density: Any
    gradient: Any
    rejected: Any
    rows: Any


class Counts(NamedTuple):
    """A ledger's counts, as a compiled loop carries them."""

    density: Any = 0
    gradient: Any = 0
    rejected: Any = 0
    rows: Any = 0
    raised: Any = 0
    refused: Any = 0


class Ledger:
    """The running account of one call of a method.

    Attributes:
        density, gradient, rejected, rows: As in `Evaluations`.
        raised: The rejected rows at which the user's function raised.
        refused: The requests that `limit` did not allow.
        limit: The most `rows`, or `None`.
        forgiving: Whether a support error marks its row. If not, it propagates.
        first_error: The first one that was forgiven, in words.
        eps: The rounding unit of the least precise value seen.
    """

    def __init__(self, eps: float, limit: int | None = None, zero: Any = 0) -> None:
        self.eps, self.limit = eps, limit
        self.forgiving, self.first_error = True, ""
        self.counts = Counts(density=zero, gradient=zero, rejected=zero, raised=zero)

    @property
    def counts(self) -> Counts:
        """All the counts."""
        return Counts(
            self.density,
            self.gradient,
            self.rejected,
            self.rows,
            self.raised,
            self.refused,
        )

    @counts.setter
    def counts(self, counts: Counts) -> None:
        self.density, self.gradient = counts.density, counts.gradient
        self.rejected, self.raised = counts.rejected, counts.raised
        self.rows, self.refused = counts.rows, counts.refused

    def admit(self, rows: int) -> Any:
        """Count these rows if the limit allows them, and say whether it did."""
        allowed = self.limit is None or self.rows + rows <= self.limit
        self.rows = self.rows + rows * allowed
        self.refused = self.refused + (1 - allowed)
        return allowed

    def forgive(self, error: Exception) -> None:
        """Note an exception that is taken to mean a row outside the support."""
        self.first_error = self.first_error or f"{type(error).__name__}: {error}"

    def branch(self, shares: int = 1) -> Ledger:
        """Open an account for work done elsewhere, with a share of the spare rows."""
        spare = None if self.limit is None else (self.limit - self.rows) // shares
        branch = Ledger(self.eps, spare)
        branch.forgiving = self.forgiving
        return branch

    def merge(self, branch: Ledger) -> None:
        """Take in what a branch spent and saw."""
        self.rows, self.refused = self.rows + branch.rows, self.refused + branch.refused
        self.eps = max(self.eps, branch.eps)
        self.first_error = self.first_error or branch.first_error
