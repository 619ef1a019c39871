"""Posteriors from posteriordb, as log densities on any array-API backend.

Importing a models module registers its posteriors; `load` then builds one::

    posterior = load(names("small")[0], root, load_backend("jax"))
    posterior.log_density(theta)  # [..., dim] -> [...]

Conventions:

* The unconstrained space is Stan's (2.39): same parameter order, same transforms.
* Log densities include the log-Jacobian and omit additive constants.
* Every parameter block keeps a trailing axis, of length 1 for a scalar, so that it
  broadcasts against data rows whatever the batch shape is.
"""

from __future__ import annotations

import json
import math
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from benchmarks.common.arrays import Array, Backend, Floats, Namespace

Data: TypeAlias = Mapping[str, Floats]


@dataclass(frozen=True)
class Posterior:
    """One posterior, bound to a backend.

    Attributes:
        name: Its name in posteriordb.
        dim: The dimension of the unconstrained space.
        log_density: Unconstrained `[..., dim]` -> `[...]`, log-Jacobian included.
        constrain: Unconstrained `[..., dim]` -> `[..., p]`, ordered as `columns`.
        columns: The `p` quantities in the reference draws. These are the declared
            parameters, except in non-centred models, where posteriordb stores the
            centred vector in place of the standardised one.
        reference: Reads the reference draws, as NumPy `[n, p]`.
    """

    name: str
    dim: int
    log_density: Callable[[Array], Array]
    constrain: Callable[[Array], Array]
    columns: tuple[str, ...]
    reference: Callable[[], Floats]


class Reader:
    """Takes constrained blocks off an unconstrained array, from left to right."""

    def __init__(self, xp: Namespace, theta: Array) -> None:
        self._xp = xp
        self._theta = theta
        self._position = 0
        self.log_jacobian: Array = 0.0

    def _add(self, terms: Array) -> None:
        self.log_jacobian = self.log_jacobian + self._xp.sum(terms, axis=-1)

    def real(self, size: int = 1) -> Array:
        """Read unbounded values."""
        start, self._position = self._position, self._position + size
        return self._theta[..., start : self._position]

    def positive(self, size: int = 1) -> Array:
        """Read values above zero."""
        free = self.real(size)
        self._add(free)
        return self._xp.exp(free)

    def fraction(self, of: Array | None = None) -> Array:
        """Read one value between zero and `of` (one, by default)."""
        xp, free = self._xp, self.real()
        log_value = -xp.logaddexp(xp.zeros_like(free), -free)
        self._add(2 * log_value - free)
        if of is None:
            return xp.exp(log_value)
        self._add(xp.log(of))
        return of * xp.exp(log_value)

    def ordered_pair(self, *, positive: bool = False) -> Array:
        """Read two increasing values."""
        low = self.positive() if positive else self.real()
        return self._xp.concat([low, low + self.positive()], axis=-1)

    def simplex_pair(self) -> Array:
        """Read two probabilities that sum to one (isometric log-ratio transform)."""
        xp, log_odds = self._xp, math.sqrt(2) * self.real()
        signed = xp.concat([-log_odds, log_odds], axis=-1)
        log_values = -xp.logaddexp(xp.zeros_like(signed), signed)
        self._add(log_values)
        return xp.exp(log_values)


@dataclass(frozen=True)
class Model:
    """What a registered builder returns.

    Attributes:
        dim: The dimension of the unconstrained space.
        columns: The names of the reported quantities.
        read: Reads the constrained blocks, in declaration order.
        log_joint: The log density of those blocks, without the log-Jacobian.
        report: Maps the blocks to the reported ones, where the two differ.
    """

    dim: int
    columns: Sequence[str]
    read: Callable[[Reader], Sequence[Array]]
    log_joint: Callable[..., Array]
    report: Callable[..., Sequence[Array]] | None = None


Builder: TypeAlias = Callable[[Backend, Data], Model]

_BUILDERS: dict[str, Builder] = {}


def register(name: str) -> Callable[[Builder], Builder]:
    """Register a builder under its posteriordb name, `<data>-<model>`."""

    def decorate(builder: Builder) -> Builder:
        if name in _BUILDERS:
            raise ValueError(f"{name!r} is already registered")
        _BUILDERS[name] = builder
        return builder

    return decorate


def names(size: str) -> list[str]:
    """Register and list the `small` or the `large` posteriors."""
    module = import_module(f"{__package__}.models_{size}").__name__
    return sorted(name for name in _BUILDERS if _BUILDERS[name].__module__ == module)


def load(name: str, root: str | PathLike[str], backend: Backend) -> Posterior:
    """Build a registered posterior on a backend.

    Args:
        name: One of `names(size)`.
        root: A folder laid out like posteriordb's `posterior_database`.
        backend: Where the data should live.
    """
    if name not in _BUILDERS:
        raise KeyError(f"unknown posterior {name!r}; registered: {sorted(_BUILDERS)}")
    data_name = name.partition("-")[0]
    raw = _read_zipped_json(Path(root, "data", "data", f"{data_name}.json.zip"))
    data = {key: np.asarray(value, dtype=np.float64) for key, value in raw.items()}
    model = _BUILDERS[name](backend, data)

    def reader_of(theta: Array) -> Reader:
        if tuple(theta.shape[-1:]) != (model.dim,):
            raise ValueError(f"expected shape [..., {model.dim}], got {theta.shape}")
        return Reader(backend.xp, theta)

    def log_density(theta: Array) -> Array:
        reader = reader_of(theta)
        blocks = model.read(reader)
        return model.log_joint(*blocks) + reader.log_jacobian

    def constrain(theta: Array) -> Array:
        blocks = model.read(reader_of(theta))
        if model.report is not None:
            blocks = model.report(*blocks)
        return backend.xp.concat(list(blocks), axis=-1)

    columns = tuple(model.columns)
    draws = Path(root, "reference_posteriors", "draws", "draws", f"{name}.json.zip")
    reference = partial(_read_draws, draws, columns)
    return Posterior(name, model.dim, log_density, constrain, columns, reference)


def _read_zipped_json(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read(path.stem))


def _read_draws(path: Path, columns: Sequence[str]) -> Floats:
    chains = _read_zipped_json(path)
    tables = [np.column_stack([chain[name] for name in columns]) for chain in chains]
    return np.concatenate(tables, dtype=np.float64)
