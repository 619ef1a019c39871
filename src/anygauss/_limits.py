"""The sizes past which anygauss refuses, before it allocates anything."""

MOST_ELEMENTS = 10**9
"""In one array of draws: 8 GB in float64."""

LARGEST_FACTORED = 5_000
"""The dimension of a dense matrix that is factorised."""

LARGEST_MATRIX = 20_000
"""The dimension of a dense matrix that is only formed."""

DEEPEST_NESTING = 100
"""The levels of a position's structure. Tree libraries may allow more."""


def require_rows(argument: str, rows: int, dim: int) -> None:
    """Raise `ValueError` if so many rows of this dimension are too many."""
    if rows * dim > MOST_ELEMENTS:
        raise ValueError(
            f"{argument} asks for {rows:,} rows of {dim:,} elements, past the limit of"
            f" {MOST_ELEMENTS:,} in all. Ask for fewer; with draws=0, a method gives its"
            " Gaussian, which can be sampled in batches."
        )


def require_matrix(dim: int) -> None:
    """Raise `ValueError` if a dense covariance of this dimension is too large."""
    if dim > LARGEST_MATRIX:
        raise ValueError(
            f"a dense covariance is limited to {LARGEST_MATRIX:,} dimensions, and this"
            f" has {dim:,}. Use variance, or scale, directions and variances."
        )


def require_factorable(what: str, dim: int) -> None:
    """Raise `ValueError` if `what` would factorise too large a matrix."""
    if dim > LARGEST_FACTORED:
        raise ValueError(
            f"{what} needs a dense {dim:,} × {dim:,} matrix, past the limit of"
            f" {LARGEST_FACTORED:,} dimensions. Use fit, pathfinder, or advi with a small"
            " rank, whose cost is linear in the dimension."
        )
