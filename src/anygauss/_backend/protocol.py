"""The backend protocol: all that the algorithms need beyond the array API standard."""

from __future__ import annotations

import math
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from numbers import Integral
from typing import Any, Literal, TypeAlias, TypeVar

import array_api_extra as xpx
import numpy as np
import optree

from anygauss._backend.memory import peak_bytes

Array: TypeAlias = Any
Tree: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]
Path: TypeAlias = tuple[Hashable, ...]
Distribution: TypeAlias = Literal["normal", "uniform"]
State = TypeVar("State")


class Backend(ABC):
    """An array library, as anygauss sees it.

    A subclass sets `name` and `xp` and defines `owns`. All else has a default that
    suits an eager library with mutable arrays and no autodiff. Instances hold no
    state, and two of one class are equal.

    Attributes:
        name: What `Target(backend=...)` calls it.
        xp: Its array API namespace (2024.12, with `linalg`).
        support_errors: Raised by a density, these put the row outside the support.
        vectorize_errors: Raised under `vectorize`, these ask for a loop over rows.
        differentiates: Whether `value_and_grad` is defined.
        vectorizes: Whether `vectorize` is defined.
        compiles: Whether `call` traces its function, so that values cannot be read.
        compares_enums: Whether its arrays can be compared with an `IntEnum`. If not,
            arrays of statuses are given on the host.
    """

    name: str
    xp: Any
    support_errors: tuple[type[Exception], ...] = (ValueError, ArithmeticError)
    vectorize_errors: tuple[type[Exception], ...] = ()
    differentiates = False
    vectorizes = False
    compiles = False
    compares_enums = True

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other)

    def __hash__(self) -> int:
        return hash(type(self))

    # Arrays

    @abstractmethod
    def owns(self, value: object) -> bool:
        """Say whether `value` is one of this library's arrays."""

    def device_of(self, array: Array) -> Hashable:
        """Name an array's device. `None` stands for the default one."""
        return array.device

    def is_host(self, device: Any) -> bool:
        """Say whether `device` is the CPU, where reading a value costs nothing."""
        return False

    def is_concrete(self, array: Array) -> bool:
        """Say whether an array has values, as opposed to being traced."""
        return True

    def is_tracing(self) -> bool:
        """Say whether the caller is compiling, so that no new array has values."""
        return False

    def default_dtype(self, device: Any) -> Any:
        """Give the dtype that Python floats become."""
        return xpx.default_dtype(self.xp, device=device)

    def index_dtype(self, device: Any) -> Any:
        """Give the dtype that Python ints become."""
        return xpx.default_dtype(self.xp, "integral", device=device)

    def array(self, values: Any, dtype: Any, device: Any) -> Array:
        """Convert numbers, a NumPy array or an array of this library's."""
        return self.xp.asarray(values, dtype=dtype, device=device)

    def full(self, shape: Shape, value: float, dtype: Any, device: Any) -> Array:
        """Make an array that holds one value."""
        return self.xp.full(shape, value, dtype=dtype, device=device)

    def arange(self, size: int, device: Any) -> Array:
        """Count from 0 to `size` - 1, in the default integer dtype."""
        return self.xp.arange(size, device=device)

    def copy(self, array: Array) -> Array:
        """Give an array that may be written into, keeping any autodiff graph."""
        return self.xp.asarray(array, copy=True)

    def rows(self, array: Array) -> Sequence[Array]:
        """Take an array apart along its first axis."""
        return self.xp.unstack(array)

    def stack(self, rows: Sequence[Array]) -> Array:
        """Undo `rows`."""
        return self.xp.stack(rows)

    def detach(self, array: Array) -> Array:
        """Give an array's values without its autodiff graph."""
        return array

    def to_numpy(self, array: Array) -> np.ndarray[Any, Any]:
        """Bring an array to the host."""
        return np.from_dlpack(array, device="cpu")

    def on_device(self, device: Any) -> AbstractContextManager[Any]:
        """Give a context in which operations on this device's arrays work."""
        return nullcontext()

    @contextmanager
    def scope(self, device: Any) -> Iterator[None]:
        """Give the context that a method runs in. Overflow and NaN are expected."""
        with np.errstate(all="ignore"), self.on_device(device):
            yield

    # Structures

    def flatten(
        self, tree: Tree, is_leaf: Callable[[Any], bool] | None = None
    ) -> tuple[list[Any], Hashable]:
        """Give a tree's leaves, by sorted key, and its structure. `None` is a leaf."""
        return optree.tree_flatten(tree, is_leaf, none_is_leaf=True)

    def unflatten(self, structure: Any, leaves: Sequence[Any]) -> Tree:
        """Undo `flatten`."""
        return structure.unflatten(leaves)

    def paths(self, structure: Any) -> list[Path]:
        """Give each leaf's keys, indices and field names, from the root down."""
        return [
            tuple(getattr(entry, "field", entry.entry) for entry in accessor)
            for accessor in structure.accessors()
        ]

    # Random numbers

    def seed(self, rng: Any) -> Any:
        """Turn `None`, an int or the library's own generator into a seed."""
        if rng is None:
            return secrets.randbits(63)
        if isinstance(rng, np.random.Generator):
            return int(rng.integers(2**63))
        if isinstance(rng, bool) or not isinstance(rng, Integral):
            raise TypeError(
                f"rng must be None, an int or a generator of {self.name}'s,"
                f" got {type(rng).__name__}"
            )
        if not 0 <= int(rng) < 2**64:
            raise ValueError(f"rng must be between 0 and 2**64 - 1, got {rng}")
        return int(rng)

    def host_seed(self, seed: Any) -> int:
        """Turn what `seed` gave into an int, for random numbers drawn on the host."""
        return int(seed)

    def random(
        self,
        distribution: Distribution,
        seed: Any,
        stream: tuple[Any, ...],
        shape: Shape,
        dtype: Any,
        device: Any,
    ) -> Array:
        """Draw standard normals, or uniforms on [0, 1), touching no global state.

        The result is a function of the arguments. `stream` is a tuple of small
        integers, and different streams of one seed are independent.
        """
        bits = np.random.SFC64(np.random.SeedSequence(seed, spawn_key=stream))
        generator: Any = np.random.Generator(bits)
        draw = (
            generator.random if distribution == "uniform" else generator.standard_normal
        )
        precision = np.float32 if dtype == self.xp.float32 else np.float64
        return self.array(draw(shape, dtype=precision), dtype, device)

    def random_rows(
        self,
        distribution: Distribution,
        seed: Any,
        stream: tuple[Any, ...],
        shape: Shape,
        dtype: Any,
        device: Any,
    ) -> Array:
        """Draw as `random` does, with no row depending on how many rows there are."""
        return self.xp.stack(
            [
                self.random(distribution, seed, (*stream, i), shape[1:], dtype, device)
                for i in range(shape[0])
            ]
        )

    # Transformations

    def vectorize(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        """Map a function over the leading axis of all its arguments' arrays."""
        raise NotImplementedError

    def evaluate(self, function: Callable[[Array], State], rows: Array) -> State:
        """Give `function(rows)`, a tuple of arrays, with no autodiff graph attached."""
        return function(rows)

    def value_and_grad(
        self, function: Callable[[Array], Array], rows: Array
    ) -> tuple[Array, Array]:
        """Give `function(rows)`, and the gradient of its sum with respect to `rows`."""
        raise NotImplementedError

    def stage(self, function: Callable[..., Tree], *examples: Tree) -> Any:
        """Fix what a user's function computes now, for arguments like `examples`.

        The result is called as the function is, and may be an input of `call`. A library
        that compiles must trace anew, since the function's data may have changed.
        """
        return function

    def may_cut_graph(self, staged: Any) -> bool:
        """Say whether autodiff could silently miss a part of a staged function."""
        return True

    def allocated(self, staged: Any, rows: Array) -> int:
        """Give about the most bytes that a staged function holds for these rows.

        A library that does not compile calls it, once. This default sees NumPy's arrays.
        """
        return peak_bytes(lambda: staged(rows))

    def call(self, function: Callable[..., Any], static: Hashable, *inputs: Any) -> Any:
        """Compute `function(static, *inputs)`, compiled once if the library compiles.

        `function` is anygauss's own. The leaves of `inputs` are arrays, numbers and
        what `stage` gave, and may all change between calls.
        """
        return function(static, *inputs)

    # Control flow. States are trees of arrays, of fixed shapes and dtypes.

    def loop(
        self,
        keep_going: Callable[[State], Array],
        step: Callable[[State], State],
        state: State,
    ) -> State:
        """Apply `step` while `keep_going` holds."""
        while keep_going(state):
            state = step(state)
        return state

    def scan(
        self, step: Callable[[State, Any], tuple[State, Tree]], state: State, steps: int
    ) -> tuple[State, Tree]:
        """Apply `step(state, index)` `steps` times, and stack its second results.

        A step may overwrite the arrays that the one before it returned.
        """
        for index in range(steps):
            state, output = step(state, index)
            leaves, structure = optree.tree_flatten(output)
            if index == 0:
                stacks = [
                    self.full((steps, *x.shape), False, x.dtype, self.device_of(x))
                    for x in leaves
                ]
            for stack, leaf in zip(stacks, leaves, strict=True):
                stack[index, ...] = leaf
        return state, structure.unflatten(stacks)

    def when(self, needed: Array, compute: Callable[[], State], other: State) -> State:
        """Give `compute()` if the scalar `needed` is true, and `other` if not."""
        return compute() if needed else other

    def map_blocks(
        self, function: Callable[[Array], tuple[Array, ...]], rows: Array, size: int
    ) -> tuple[Array, ...]:
        """Apply `function` to at most `size` rows at a time, and join the results."""
        total, device = rows.shape[0], self.device_of(rows)
        joined: list[Array] = []
        for start in range(0, total, size):
            block = slice(start, min(start + size, total))
            parts = function(rows[block, ...])
            # Small results that were kept would pin the large blocks freed between them.
            joined = joined or [
                self.full((total, *x.shape[1:]), False, x.dtype, device) for x in parts
            ]
            for whole, part in zip(joined, parts, strict=True):
                whole[block, ...] = part
        return tuple(joined)

    # Kernels that the standard can express, but slowly

    def all_true(self, mask: Array) -> bool:
        """Read whether all of a mask is true."""
        return bool(self.xp.all(mask))

    def all_finite(self, array: Array) -> bool:
        """Read whether an array is finite. The answer may be no if it is just huge."""
        return math.isfinite(self.xp.sum(array * array))

    def materialize(self, array: Array) -> Array:
        """Ask a compiler to compute an array once, and not anew in each of its uses."""
        return array

    def matvec(self, matrix: Array, vector: Array) -> Array:
        """Multiply `[..., m, n]` by `[..., n]`."""
        return (matrix @ vector[..., None])[..., 0]

    def vecmat(self, vector: Array, matrix: Array) -> Array:
        """Multiply `[..., m]` by `[..., m, n]`."""
        return (vector[..., None, :] @ matrix)[..., 0, :]

    def solve_positive(self, matrix: Array, rows: Array) -> Array:
        """Give `rows @ inv(matrix)`, for small positive definite `[..., k, k]` matrices."""
        return self.xp.linalg.solve(matrix, rows.mT).mT

    def largest(self, values: Array, k: int) -> Array:
        """Index the `k` largest along the last axis, largest first.

        Values that are equal in single precision may come in any order.
        """
        xp = self.xp
        top = xpx.argpartition(-values, k - 1)[..., :k]
        order = xp.argsort(-xp.take_along_axis(values, top, axis=-1), axis=-1)
        return xp.take_along_axis(top, order, axis=-1)

    def scatter(self, array: Array, indices: Array, values: Array) -> Array:
        """Copy `array`, with `values` at the distinct `indices` of the last axis."""
        xp, device = self.xp, self.device_of(array)
        hit = indices[..., None] == self.arange(array.shape[-1], device)
        placed = xp.sum(xp.where(hit, values[..., None], 0.0), axis=-2)
        return xp.where(xp.any(hit, axis=-2), placed, array)

    def put_row(self, matrix: Array, index: Array, row: Array) -> Array:
        """Set row `index[...]` of `[..., m, n]` to `[..., n]`. May reuse `matrix`."""
        rows = self.arange(matrix.shape[-2], self.device_of(matrix))
        chosen = (index[..., None] == rows)[..., None]
        return self.xp.where(chosen, row[..., None, :], matrix)


class Container:
    """A result that tree libraries can open: a tree of arrays, and a static part."""

    _arrays: Any
    _static: Any

    @classmethod
    def _assemble(cls, static: Any, arrays: Any) -> Any:
        result = object.__new__(cls)
        result._static, result._arrays = static, arrays
        return result
