"""Constraints, for `Target(constraints=...)`."""

from anygauss._positions.bounds import (
    greater_than,
    interval,
    less_than,
    periodic,
    positive,
)
from anygauss._positions.constraints import (
    Constraint,
    correlation_cholesky,
    fixed,
    ordered,
    positive_definite,
    positive_ordered,
    real,
    simplex,
    zero_sum,
)

__all__ = [
    "Constraint",
    "correlation_cholesky",
    "fixed",
    "greater_than",
    "interval",
    "less_than",
    "ordered",
    "periodic",
    "positive",
    "positive_definite",
    "positive_ordered",
    "real",
    "simplex",
    "zero_sum",
]
