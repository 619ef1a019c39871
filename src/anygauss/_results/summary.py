"""`Summary`: a table of a posterior's margins."""

from __future__ import annotations

import html
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from anygauss._chains.diagnostics import Diagnostics, diagnose, quantiles
from anygauss._errors import import_extra

Floats: TypeAlias = np.ndarray[Any, Any]

LEVELS = (0.05, 0.5, 0.95)
_MOST_ROWS = 60
_CHECK_FORMATS = {
    "mcse_mean": ".2g",
    "ess_bulk": ".0f",
    "ess_tail": ".0f",
    "r_hat": ".2f",
}
_ELEMENTS_AT_ONCE = 2**22


@dataclass(frozen=True, eq=False)
class Summary:
    """The mean, sd and quantiles of each element. It prints as a table.

    `summary["beta[0]"]` is one row, as a dict.

    Attributes:
        shapes: Each leaf's shape, by its name.
        mean, sd: NumPy arrays, `[elements]`.
        quantiles: The same, for each of the levels 0.05, 0.5 and 0.95.
        mcse_mean: The Monte Carlo standard error of each mean.
        ess_bulk, ess_tail: Each element's effective sample sizes, as ArviZ has them.
        r_hat: Each element's; NaN where no chains ran.
        pareto_k, ess: The result's own.
        verdict: Whether to trust it, in words.
    """

    shapes: dict[str, tuple[int, ...]]
    mean: Floats
    sd: Floats
    quantiles: dict[float, Floats]
    mcse_mean: Floats
    ess_bulk: Floats
    ess_tail: Floats
    r_hat: Floats
    pareto_k: float
    ess: float
    verdict: str

    @cached_property
    def names(self) -> list[str]:
        """The elements' names, such as `beta[0]`."""
        return list(element_names(self.shapes))

    def to_pandas(self) -> Any:
        """Give a `DataFrame` with a row for each element. Raises `ImportError` without pandas."""
        return import_extra("pandas", "pandas").DataFrame(
            self._columns(), index=self.names
        )

    def __iter__(self) -> Iterator[Any]:
        raise TypeError(
            "a Summary is not a sequence: write summary.to_pandas(), or use summary.names"
        )

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __getitem__(self, name: str) -> dict[str, float]:
        if name not in self.names:
            raise KeyError(f"no element is named {name!r}: see Summary.names")
        return self._row(self.names.index(name))

    def __repr__(self) -> str:
        rows = self._cells()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
            for name, *cells in rows
        ]
        return "\n".join([*(line.rstrip() for line in lines), "", self.verdict])

    def _repr_html_(self) -> str:
        def row(cells: list[str], tag: str) -> str:
            return "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells)

        head, *body = self._cells()
        rows = "".join(f"<tr>{row(c[:1], 'th')}{row(c[1:], 'td')}</tr>" for c in body)
        return (
            f"<table><thead><tr>{row(head, 'th')}</tr></thead><tbody>{rows}</tbody>"
            f"</table><p>{html.escape(self.verdict)}</p>"
        )

    def _columns(self) -> dict[str, Floats]:
        quantiles = {f"{level:.0%}": q for level, q in self.quantiles.items()}
        errors = {
            name: getattr(self, name)
            for name in ("mcse_mean", "ess_bulk", "ess_tail", "r_hat")
        }
        return {"mean": self.mean, "sd": self.sd, **quantiles, **errors}

    def _row(self, index: int) -> dict[str, float]:
        return {name: float(column[index]) for name, column in self._columns().items()}

    def _cells(self) -> list[list[str]]:
        # Without chains, the verdict's one ESS says all that these columns would.
        checks = {} if np.isnan(self.r_hat).all() else _CHECK_FORMATS
        margins = ["mean", "sd", *(f"{level:.0%}" for level in self.quantiles)]
        header = ["", *margins, *checks]
        total, shown = len(self.mean), []
        # Each leaf gets its turn, so that a long vector does not hide the scalars.
        sizes = [math.prod(shape) for shape in self.shapes.values()]
        each = total if total <= _MOST_ROWS else max(_MOST_ROWS // len(sizes), 2)
        first = 0
        for (leaf, shape), size in zip(self.shapes.items(), sizes, strict=True):
            for offset, name in zip(
                range(each), element_names({leaf: shape}), strict=False
            ):
                row = self._row(first + offset)
                cells = [_format(row[key], row["sd"]) for key in margins]
                shown.append(
                    [name, *cells, *(format(row[k], f) for k, f in checks.items())]
                )
            if size > each:
                shown.append([f"({size - each} more)", *[""] * (len(header) - 1)])
            first += size
            if len(shown) >= 2 * _MOST_ROWS and first < total:
                shown.append([f"({total - first} more)", *[""] * (len(header) - 1)])
                break
        return [header, *shown]


def element_names(shapes: dict[str, tuple[int, ...]]) -> Iterator[str]:
    """Name the elements of named leaves, row-major."""
    for name, shape in shapes.items():
        for index in np.ndindex(shape):
            yield f"{name}[{','.join(map(str, index))}]" if shape else name


def summarise_chains(
    leaves: dict[str, Floats],
    order: Floats,
    ran: bool,
    pareto_k: float,
    ess: float,
    verdict: str,
) -> Summary:
    """Summarise `[n, ...]` leaves, which `order` lays out as `[chains, draws]`.

    R-hat is left out unless chains really `ran`.
    """

    def figures(rows: Floats) -> Floats:
        found = diagnose(np.moveaxis(rows[:, order], 0, -1))
        return np.vstack(
            [
                _statistics(rows, None),
                found.r_hat * (1 if ran else math.nan),
                found.ess_bulk,
                found.ess_tail,
                found.mcse_mean,
            ]
        )

    return _summarise(leaves, figures, pareto_k, ess, verdict)


def summarise_weighted(
    leaves: dict[str, Floats],
    weights: Floats,
    pareto_k: float,
    ess: float,
    verdict: str,
) -> Summary:
    """Summarise `[n, ...]` leaves under normalised weights."""

    def figures(rows: Floats) -> Floats:
        margins, used = _statistics(rows, weights), weights > 0
        mean, sd, low, _, high = margins[..., None]
        rows, squares = rows[:, used], weights[used].astype(float) ** 2
        # A weighted mean's variance is Σ w² (f − mean)², by the delta method.
        error = np.sqrt((rows - mean) ** 2 @ squares)
        tails = [
            (beyond - 0.05) ** 2 @ squares for beyond in (rows <= low, rows >= high)
        ]
        sizes = (sd[:, 0] / error) ** 2, 0.05 * 0.95 / np.maximum(*tails)
        return np.vstack([margins, error * math.nan, *sizes, error])

    return _summarise(leaves, figures, pareto_k, ess, verdict)


def _summarise(
    leaves: dict[str, Floats],
    figures: Callable[[Floats], Floats],
    pareto_k: float,
    ess: float,
    verdict: str,
) -> Summary:
    """Apply `figures` to `[elements, n]` blocks. It gives the margins, then `Diagnostics`."""
    columns = [leaf.reshape(len(leaf), -1).T for leaf in leaves.values()]
    size = max(1, _ELEMENTS_AT_ONCE // max(columns[0].shape[1], 1))
    blocks = [c[i : i + size] for c in columns for i in range(0, len(c), size)]
    if sum(map(len, blocks)) <= size:
        blocks = [np.concatenate(blocks, dtype=float)]
    with np.errstate(all="ignore"):
        mean, sd, *rest = np.hstack([figures(block) for block in blocks])
    levels = dict(zip(LEVELS, rest, strict=False))
    found = Diagnostics(*rest[len(LEVELS) :])
    shapes = {name: leaf.shape[1:] for name, leaf in leaves.items()}
    return Summary(
        shapes,
        mean,
        sd,
        levels,
        pareto_k=pareto_k,
        ess=ess,
        verdict=verdict,
        **found._asdict(),
    )


def _statistics(rows: Floats, weights: Floats | None) -> Floats:
    rows = np.ascontiguousarray(rows, float)
    if weights is None:
        sd = rows.std(1, ddof=rows.shape[1] > 1)
        return np.vstack([rows.mean(1), sd, quantiles(rows, LEVELS)])
    rows, weights = rows[:, weights > 0], weights[weights > 0].astype(float)
    mean = np.average(rows, 1, weights)
    variance = np.average((rows - mean[:, None]) ** 2, 1, weights)
    levels = np.quantile(rows, LEVELS, 1, weights=weights, method="inverted_cdf")
    return np.vstack([mean, np.sqrt(variance), levels])


def _format(value: float, sd: float) -> str:
    """Print to the third digit of the sd, whatever the units."""
    if not (0 < sd < math.inf and math.isfinite(value)):
        return f"{value:.4g}"
    order = math.floor(math.log10(sd))
    if -5 <= order <= 6:
        return f"{value:.{max(2 - order, 0)}f}"
    digits = 2 + math.floor(math.log10(max(abs(value), sd))) - order
    return f"{value:.{digits}e}"
