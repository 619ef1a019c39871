"""`Gaussian`: a factored Gaussian over a structure."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from numbers import Real
from typing import Any

import numpy as np

from anygauss import _arguments, _limits
from anygauss._backend.ops import tree_map
from anygauss._backend.protocol import Array, Container, Shape, Tree
from anygauss._backend.random import Randomness, Stream
from anygauss._distributions import constructors, factored
from anygauss._distributions.factored import Factored
from anygauss._positions.layout import Layout, broadcasts, type_name
from anygauss._positions.reading import read_position


class Gaussian(Container):
    """A Gaussian over a structure, of covariance S (I + Σⱼ (vⱼ − 1) uⱼuⱼᵀ) S.

    S is the diagonal `scale`, the uⱼ are k orthonormal `directions`, and the vⱼ are the
    `variances` along them. Every operation but `covariance` is O(kd).

    A stack of Gaussians has leading axes, `shape`, on all its attributes. The leading
    axes of a position broadcast against them.

    The constructors raise `ValueError` or `TypeError` naming the argument and leaf.
    """

    _static: Layout
    _arrays: Factored

    def __init__(self) -> None:
        raise TypeError("use Gaussian.diagonal, low_rank, from_precision or the like")

    @classmethod
    def diagonal(cls, mean: Tree, scale: Tree) -> Gaussian:
        """Make independent coordinates. `scale` broadcasts to `mean`, leaf by leaf."""
        layout, centre, *_ = read_position(mean, "mean")
        scales = _read_like(layout, scale, "scale")
        return _build(constructors.low_rank, layout, centre, scales)

    @classmethod
    def low_rank(
        cls, mean: Tree, scale: Tree, directions: Tree, variances: Any
    ) -> Gaussian:
        """Make the general form.

        The leaves of `directions` have a leading axis of k ≤ d, and are orthonormalised
        in order. `variances` is `[k]`.
        """
        layout, centre, *_ = read_position(mean, "mean")
        scales = _read_like(layout, scale, "scale")
        rows, along = _read_directions(layout, directions, variances, "variances")
        if along.shape[0] > layout.dim:
            raise ValueError(
                f"directions has {along.shape[0]} rows, more than the {layout.dim}"
                " dimensions"
            )
        return _build(constructors.low_rank, layout, centre, scales, rows, along)

    @classmethod
    def from_precision(
        cls, mean: Tree, precision: Tree, low_rank: tuple[Tree, Any] | None = None
    ) -> Gaussian:
        """Invert a diagonal `precision`, plus Σⱼ lⱼ wⱼwⱼᵀ for `low_rank=(w, l)`."""
        layout, centre, *_ = read_position(mean, "mean")
        inputs: list[Any] = [centre, _read_like(layout, precision, "precision")]
        if low_rank is not None:
            if not isinstance(low_rank, tuple | list) or len(low_rank) != 2:
                raise TypeError("low_rank must be a pair: (directions, weights)")
            inputs += _read_directions(layout, low_rank[0], low_rank[1], "weights")
        return _build(constructors.from_precision, layout, *inputs)

    @classmethod
    def from_covariance(cls, mean: Tree, matrix: Any) -> Gaussian:
        """Factor a `[d, d]` covariance, over the leaves by sorted key, row-major."""
        layout, centre, *_ = read_position(mean, "mean")
        matrix, shape = layout.ops.array(matrix), (layout.dim, layout.dim)
        if tuple(matrix.shape) != shape:
            raise ValueError(
                f"matrix must have shape {shape}, got {tuple(matrix.shape)}"
            )
        return _build(constructors.from_covariance, layout, centre, matrix)

    @classmethod
    def stack(cls, gaussians: Sequence[Gaussian]) -> Gaussian:
        """Stack Gaussians over one structure. Lower ranks gain idle directions."""
        members = list(gaussians)
        if not members:
            raise ValueError("gaussians is empty")
        for index, member in enumerate(members):
            if not isinstance(member, Gaussian):
                raise TypeError(f"gaussians[{index}] is a {type_name(member)}")
            if (member._static, member.shape) != (members[0]._static, members[0].shape):
                raise ValueError(
                    f"gaussians[{index}] differs from gaussians[0] in its structure,"
                    " shapes, dtype or device"
                )
        layout = members[0]._static
        arrays = layout.ops.backend.call(_stack, layout, [m._arrays for m in members])
        return cls._assemble(layout, arrays)

    @property
    def mean(self) -> Tree:
        """The mean, as a structure."""
        return self._structure(_field, "mean")

    @property
    def scale(self) -> Tree:
        """The diagonal of S, as a structure."""
        return self._structure(_field, "scale")

    @property
    def directions(self) -> Tree:
        """The uⱼ, as a structure whose leaves have an axis of k."""
        return self._structure(_field, "directions")

    @property
    def variance(self) -> Tree:
        """The covariance's diagonal, as a structure."""
        return self._structure(_variance)

    @property
    def variances(self) -> Array:
        """The vⱼ, `[k]`."""
        return self._arrays.variances

    @property
    def dim(self) -> int:
        """The number of elements, d."""
        return self._static.dim

    @property
    def rank(self) -> int:
        """The number of directions, k."""
        return self._arrays.variances.shape[-1]

    @property
    def shape(self) -> Shape:
        """The axes of a stack; `()` for one Gaussian."""
        return tuple(self._arrays.mean.shape[:-1])

    @property
    def log_det(self) -> Array:
        """The log determinant of `color`: half the covariance's."""
        return self._run(_log_det)

    def sample(self, n: int, rng: Any = None) -> Tree:
        """Draw `n` positions, on a new leading axis."""
        n = _arguments.count("n", n, 0)
        _limits.require_rows("n", n * math.prod(self.shape), self.dim)
        with self._static.ops.on_device():
            seed = self._static.ops.backend.seed(rng)
        return self._structure(_sample, n, seed)

    def log_density(self, x: Tree) -> Array:
        """Give the log density of a position, or one for each index of its leading axes."""
        return self._run(_log_density, None, self._read(x, "x"))

    def color(self, z: Tree) -> Tree:
        """Take standard normal coordinates to this Gaussian."""
        return self._structure(_mapped, factored.color, self._read(z, "z"))

    def whiten(self, x: Tree) -> Tree:
        """Undo `color`."""
        return self._structure(_mapped, factored.whiten, self._read(x, "x"))

    def precondition(self, log_density: Callable[..., Any]) -> Callable[..., Array]:
        """Pull an unconstrained density back: z ↦ log_density(color(z)) + log_det."""
        log_det = self.log_det

        def preconditioned(z: Tree, *args: Any) -> Array:
            with self._static.ops.on_device():
                return log_density(self.color(z), *args) + log_det

        return preconditioned

    def covariance(self) -> Array:
        """Give the dense `[d, d]` covariance. Raises `ValueError` past d = 20,000."""
        _limits.require_matrix(self.dim)
        return self._run(_covariance)

    def __getitem__(self, index: int | slice) -> Gaussian:
        if not self.shape:
            raise TypeError("one Gaussian cannot be indexed: only a stack can")
        if not isinstance(index, slice):
            index = _arguments.index(index, self.shape[0])
        with self._static.ops.on_device():
            arrays = tree_map(lambda array: array[index, ...], self._arrays)
        return self._assemble(self._static, arrays)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("one Gaussian has no length: only a stack has")
        return self.shape[0]

    def __iter__(self) -> Iterator[Gaussian]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        stack = f", shape={self.shape}" if self.shape else ""
        return f"Gaussian(dim={self.dim}, rank={self.rank}{stack})"

    def _as_stack(self) -> Factored:
        """Give the arrays with exactly one leading axis."""
        if len(self.shape) == 1:
            return self._arrays
        return self._run(_flat_stack)

    def _read(self, tree: Tree, argument: str) -> list[Array]:
        leaves, batch_shape = self._static.read(tree, argument)
        if not broadcasts(batch_shape, self.shape):
            raise ValueError(
                f"the leading axes of {argument}, {batch_shape}, do not broadcast against the"
                f" stack's, {self.shape}"
            )
        return leaves

    def _run(self, operation: Any, option: Any = None, *inputs: Any) -> Any:
        static = self._static, option
        return self._static.ops.backend.call(operation, static, self._arrays, *inputs)

    def _structure(self, operation: Any, option: Any = None, *inputs: Any) -> Tree:
        return self._static.build(self._run(operation, option, *inputs))


# Reading and checking the constructors' arguments

_REQUIREMENTS = {
    "mean": "{leaf} must be finite",
    "scale": "{leaf} must be positive and finite",
    "precision": "{leaf} must be positive and finite",
    "directions": "{leaf} must be finite",
    "variances": "variances[{index}] must be positive and finite",
    "weights": "low_rank's weights[{index}] must be finite and not negative",
    "independence": "directions' row {index} is zero, or in the span of those before it",
    "matrix": "matrix must be finite and symmetric, with a positive diagonal: see its"
    " row {index}",
    "definiteness": "matrix must be positive definite",
}


def _build(constructor: Any, layout: Layout, *inputs: Any) -> Gaussian:
    backend = layout.ops.backend
    with np.errstate(all="ignore"):
        arrays, valid = backend.call(constructor, layout, *inputs)
    for name, requirement in _REQUIREMENTS.items():
        if name in valid and backend.is_concrete(valid[name]):
            for index in np.flatnonzero(~backend.to_numpy(valid[name]))[:1]:
                leaf = layout.locate(name, layout.owner(min(index, layout.dim - 1)))
                raise ValueError(requirement.format(leaf=leaf, index=index))
    return Gaussian._assemble(layout, arrays)


def _read_like(layout: Layout, tree: Tree, argument: str) -> list[Array]:
    if isinstance(tree, Real):
        return [layout.ops.array(tree)] * len(layout.parameters)
    leaves = layout.match(tree, argument)
    for leaf, (index, shape) in zip(leaves, layout.parameters.items(), strict=True):
        own = tuple(leaf.shape)
        if not broadcasts(own, shape) or np.broadcast_shapes(own, shape) != shape:
            raise ValueError(
                f"{layout.locate(argument, index)} must have shape {shape}, got {own}"
            )
    return leaves


def _read_directions(
    layout: Layout, directions: Tree, amounts: Any, name: str
) -> tuple[list[Array], Array]:
    rows, batch_shape = layout.read(directions, "directions")
    if len(batch_shape) != 1:
        raise ValueError(
            "directions must have one leading axis on each leaf, a row for each"
            f" direction; got leading axes {batch_shape}"
        )
    amounts = layout.ops.array(amounts)
    if tuple(amounts.shape) != batch_shape:
        raise ValueError(
            f"{name} must have shape {batch_shape}, one for each direction,"
            f" got {tuple(amounts.shape)}"
        )
    return rows, amounts


# The operations, as programs that a backend may compile


def _stack(layout: Layout, members: list[Factored]) -> Factored:
    rank = max(member.variances.shape[-1] for member in members)
    padded = [factored.with_rank(layout.ops, member, rank) for member in members]
    return tree_map(lambda *arrays: layout.ops.xp.stack(arrays), *padded)


def _flat_stack(static: tuple[Layout, None], g: Factored) -> Factored:
    reshape, batch_shape = static[0].ops.xp.reshape, g.mean.shape[:-1]
    return tree_map(
        lambda x: reshape(x, (math.prod(batch_shape), *x.shape[len(batch_shape) :])), g
    )


def _field(static: tuple[Layout, str], g: Factored) -> list[Array]:
    layout, name = static
    return layout.split(layout.ops.backend.copy(getattr(g, name)))


def _variance(static: tuple[Layout, None], g: Factored) -> list[Array]:
    return static[0].split(factored.variance(static[0].ops, g))


def _log_det(static: tuple[Layout, None], g: Factored) -> Array:
    return factored.log_det(static[0].ops, g)


def _covariance(static: tuple[Layout, None], g: Factored) -> Array:
    ops = static[0].ops
    inner = factored.stretch(g, ops.eye(static[0].dim), 1)
    return (inner + inner.mT) / 2 * (g.scale[..., None] * g.scale[..., None, :])


def _sample(static: tuple[Layout, int], g: Factored, seed: Any) -> list[Array]:
    layout, n = static
    z = Randomness(layout.ops, seed).normal(Stream.SAMPLE, (n, *g.mean.shape))
    return layout.split(_on_rows(layout, factored.color, g, z))


def _mapped(
    static: tuple[Layout, Any], g: Factored, leaves: list[Array]
) -> list[Array]:
    layout, function = static
    return layout.split(_on_rows(layout, function, g, layout.join(leaves)))


def _log_density(
    static: tuple[Layout, None], g: Factored, leaves: list[Array]
) -> Array:
    layout, ops = static[0], static[0].ops
    z = _on_rows(layout, factored.whiten, g, layout.join(leaves))
    return -ops.dot(z, z) / 2 - factored.log_normaliser(ops, g)


def _on_rows(layout: Layout, function: Any, g: Factored, x: Array) -> Array:
    """Apply a function of `[*stack, n, d]` rows to `[*extra, *stack, d]`."""
    xp, stack = layout.ops.xp, g.mean.ndim - 1
    shape = np.broadcast_shapes(tuple(x.shape), tuple(g.mean.shape))
    extra = len(shape) - stack - 1
    rows = xp.reshape(
        xp.broadcast_to(x, shape), (math.prod(shape[:extra]), *shape[extra:])
    )
    result = function(g, xp.moveaxis(rows, 0, stack))
    return xp.reshape(xp.moveaxis(result, stack, 0), shape)
