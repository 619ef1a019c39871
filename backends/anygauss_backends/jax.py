"""JAX: densities are traced for each call, and compiled once for each trace."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from anygauss import Approximation, Gaussian, Mode, Weighted
from anygauss.backend import Array, Backend, Distribution, Shape
from anygauss_backends import _jax_staging
from anygauss_backends._shared import amended

_LARGE_PRODUCT = 2**13
_SMALL_ARRAY = 2**10


def _compile(
    function: Callable[..., Any], static: Hashable, structure: Any, _: Hashable
) -> Any:
    """The last argument is the rest of the key, so that each entry is one program."""

    def program(*leaves: Any) -> Any:
        return function(static, *structure.unflatten(leaves))

    return jax.jit(_precise(program))


# A whole method's program maps some 2,000 regions of memory, and Linux allows 65,530.
_with_density = lru_cache(maxsize=20)(_compile)
_without_density = lru_cache(maxsize=128)(_compile)


def _precise(function: Callable[..., Any]) -> Callable[..., Any]:
    """Trace with exact products, unless the user has chosen a precision.

    By default a GPU rounds the operands of float32 products to 11 bits, which can be
    many sds of a posterior.
    """

    def traced(*inputs: Any) -> Any:
        chosen = jax.config.jax_default_matmul_precision
        with jax.default_matmul_precision(chosen or "highest"):
            return function(*inputs)

    return traced


def _is_staged(node: object) -> bool:
    return isinstance(node, _jax_staging.Staged)


def _take(x: Array, indices: Array, axis: int = 0) -> Array:
    return jnp.take(x, indices, axis=axis, mode="clip")


class JaxBackend(Backend):
    """The backend for `jax.Array`. Computation follows the data's own placement."""

    name = "jax"
    xp = amended(jnp, vecdot=lambda x, y: jnp.sum(x * y, axis=-1), take=_take)
    support_errors = ()  # What is raised while tracing concerns every row.
    differentiates = True
    vectorizes = True
    compiles = True

    def owns(self, value: object) -> bool:
        return isinstance(value, jax.Array)

    def device_of(self, array: Array) -> None:
        return None

    def is_host(self, device: Any) -> bool:
        return bool(jax.default_backend() == "cpu")

    def is_concrete(self, array: Array) -> bool:
        return not isinstance(array, jax.core.Tracer)

    def default_dtype(self, device: Any) -> Any:
        return jax.dtypes.canonicalize_dtype(float)

    def index_dtype(self, device: Any) -> Any:
        return jax.dtypes.canonicalize_dtype(int)

    def is_tracing(self) -> bool:
        return not self.is_concrete(jax.device_put(np.zeros((), np.float32)))

    def array(self, values: Any, dtype: Any, device: Any) -> Array:
        if not self.owns(values):
            return jax.device_put(np.asarray(values, dtype))  # This compiles nothing.
        return values if dtype in (None, values.dtype) else values.astype(dtype)

    def copy(self, array: Array) -> Array:
        return array

    def to_numpy(self, array: Array) -> Array:
        return np.asarray(array)

    def flatten(
        self, tree: Any, is_leaf: Callable[[Any], bool] | None = None
    ) -> tuple[list[Any], Hashable]:
        leaves, structure = jax.tree.flatten(
            tree, lambda node: node is None or bool(is_leaf and is_leaf(node))
        )
        return leaves, structure

    def unflatten(self, structure: Any, leaves: Sequence[Any]) -> Any:
        return structure.unflatten(leaves)

    def paths(self, structure: Any) -> list[tuple[Hashable, ...]]:
        numbered = structure.unflatten(range(structure.num_leaves))
        return [
            tuple(getattr(key, key.__match_args__[0]) for key in path)
            for path, _ in jax.tree.leaves_with_path(numbered)
        ]

    def seed(self, rng: Any) -> Any:
        if self.owns(rng):
            return rng
        return np.array(divmod(super().seed(rng), 2**32), np.uint32)

    def host_seed(self, seed: Any) -> int:
        words = np.asarray(_key_words(seed) if self.owns(seed) else seed)
        return int(words[0]) * 2**32 + int(words[1])

    def random(
        self,
        distribution: Distribution,
        seed: Any,
        stream: tuple[Any, ...],
        shape: Shape,
        dtype: Any,
        device: Any,
    ) -> Array:
        # This generator is thrice as fast as the default on a CPU. Philox is as fast,
        # but fails beside sharded data. Its key has room for the seed and the stream.
        purpose, group, index = (_as_word(part) for part in stream)
        words = jnp.concat([_key_words(seed), jnp.stack([group * 64 + purpose, index])])
        key = jax.random.wrap_key_data(words, impl="threefry4x32")
        draw = jax.random.normal if distribution == "normal" else jax.random.uniform
        values = draw(key, (math.prod(shape),), dtype)  # Flat compiles faster.
        return self.materialize(values).reshape(shape)

    random_rows = random  # A counter-based generator's first values are always alike.

    def vectorize(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return jax.vmap(function)

    def value_and_grad(
        self, function: Callable[[Array], Array], rows: Array
    ) -> tuple[Array, Array]:
        values, pull_back = jax.vjp(function, rows)
        return values, pull_back(jnp.ones_like(values))[0]

    def stage(self, function: Callable[..., Any], *examples: Any) -> Any:
        return _jax_staging.stage(_precise(function), *examples)

    def may_cut_graph(self, staged: Any) -> bool:
        names = staged.program.primitives
        return any(name.startswith(("stop_gradient", "custom_vjp")) for name in names)

    def allocated(self, staged: Any, rows: Array) -> int:
        return int(staged.program.bytes_made())

    def call(self, function: Callable[..., Any], static: Hashable, *inputs: Any) -> Any:
        parts, structure = jax.tree.flatten(inputs, _is_staged)
        cache = _with_density if any(map(_is_staged, parts)) else _without_density
        kinds = tuple(
            x.program if _is_staged(x) else getattr(x, "shape", None) for x in parts
        )
        return cache(function, static, structure, kinds)(*parts)

    def loop(self, keep_going: Any, step: Any, state: Any) -> Any:
        return jax.lax.while_loop(keep_going, step, state)

    def scan(self, step: Any, state: Any, steps: int) -> Any:
        if steps == 1:
            state, output = step(state, 0)
            return state, jax.tree.map(lambda leaf: leaf[None], output)
        return jax.lax.scan(step, state, jnp.arange(steps))

    def when(self, needed: Array, compute: Any, other: Any) -> Any:
        return jax.lax.cond(needed, compute, lambda: other)

    def map_blocks(self, function: Any, rows: Array, size: int) -> tuple[Array, ...]:
        # Equal blocks, so that `function` is compiled once. The last overlaps the one
        # before it, since XLA would fuse any padding with all that made the rows.
        total = len(rows)
        blocks = -(-total // size)
        size = -(-total // blocks)
        starts = np.minimum(size * np.arange(blocks), total - size)
        results = jax.lax.map(
            lambda start: function(jax.lax.dynamic_slice_in_dim(rows, start, size)),
            starts,
        )
        block = np.arange(total) // size
        return tuple(r[block, np.arange(total) - starts[block]] for r in results)

    def materialize(self, array: Array) -> Array:
        if array.size < _SMALL_ARRAY or not self.is_host(None):
            return jax.lax.optimization_barrier(array)
        # On a CPU, XLA drops barriers before it fuses, but it never fuses into a branch.
        always = jax.lax.optimization_barrier(True)
        return jax.lax.cond(always, jnp.asarray, jnp.zeros_like, array)

    # A small product is faster as a sum, which fuses with its neighbours.

    def matvec(self, matrix: Array, vector: Array) -> Array:
        if matrix.size >= _LARGE_PRODUCT:
            return super().matvec(matrix, vector)
        return jnp.sum(matrix * vector[..., None, :], axis=-1)

    def vecmat(self, vector: Array, matrix: Array) -> Array:
        if matrix.size >= _LARGE_PRODUCT:
            return super().vecmat(vector, matrix)
        return jnp.sum(vector[..., None] * matrix, axis=-2)

    def solve_positive(self, matrix: Array, rows: Array) -> Array:
        lower = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
        solve = partial(jax.lax.linalg.triangular_solve, lower, lower=True)
        return solve(solve(rows, transpose_a=True))

    def largest(self, values: Array, k: int) -> Array:
        # Only single precision has a fast kernel on the CPU.
        return jax.lax.top_k(values.astype(jnp.float32), k)[1].astype(int)

    def scatter(self, array: Array, indices: Array, values: Array) -> Array:
        return jnp.put_along_axis(array, indices, values, axis=-1, inplace=False)

    def put_row(self, matrix: Array, index: Array, row: Array) -> Array:
        if matrix.size < _SMALL_ARRAY:  # Then a select is faster, since it fuses.
            return super().put_row(matrix, index, row)
        members = np.indices(index.shape, sparse=True)
        place = matrix.at[(*members, index)]
        return jax.lax.optimization_barrier(
            place.set(row, mode="promise_in_bounds", unique_indices=True)
        )


def _as_word(number: Any) -> Array:
    return np.uint32(number) if isinstance(number, int) else number.astype(jnp.uint32)


def _key_words(key: Array) -> Array:
    """Give two 32-bit words for a key, be it typed or raw."""
    if jnp.issubdtype(key.dtype, jnp.integer) and key.shape == ():
        return jnp.array([0, 1], jnp.uint32) * key.astype(jnp.uint32)
    words = jax.random.key_data(key)
    if words.ndim != 1:
        raise ValueError(f"rng must be one key, got keys of shape {words.shape[:-1]}")
    return words if words.shape == (2,) else jax.random.bits(key, (2,), jnp.uint32)


for _result in Approximation, Gaussian, Mode, Weighted:
    jax.tree_util.register_pytree_node(
        _result,
        lambda result: ((result._arrays,), result._static),
        lambda static, children, kind=_result: kind._assemble(static, *children),
    )

backend = JaxBackend()
