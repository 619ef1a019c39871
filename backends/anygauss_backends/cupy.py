"""CuPy: NumPy's interface on a GPU. Gradients are the user's or central differences."""

from collections.abc import Callable, Hashable
from typing import Any

import array_api_compat.cupy
import cupy

from anygauss.backend import Array, Backend, Distribution, Shape
from anygauss_backends._shared import amended, put_row_in_place, stream_seed

if int(cupy.__version__.partition(".")[0]) < 14:
    raise ImportError(f"anygauss needs CuPy 14 or later, and found {cupy.__version__}")

_GENERATOR_STATES = 2**14
"""Enough to fill a GPU, and quick to seed. CuPy needs a multiple of 256."""


class _Allocations(cupy.cuda.MemoryHook):
    """Adds up what the memory pool is asked for."""

    name = "anygauss"
    bytes = 0

    def malloc_preprocess(self, **request: Any) -> None:
        self.bytes += request["mem_size"]


class CuPyBackend(Backend):
    """The backend for `cupy.ndarray`. A device is its number."""

    name = "cupy"
    compares_enums = False
    xp = amended(array_api_compat.cupy, vecdot=lambda x, y: (x * y).sum(axis=-1))

    def owns(self, value: object) -> bool:
        return isinstance(value, cupy.ndarray)

    def device_of(self, array: Array) -> int:
        return int(array.device.id)

    def default_dtype(self, device: Any) -> Any:
        return cupy.dtype("float64")

    def index_dtype(self, device: Any) -> Any:
        return cupy.dtype("int64")

    # CuPy creates arrays on the current device, whatever `device=` says.

    def array(self, values: Any, dtype: Any, device: Any) -> Array:
        with cupy.cuda.Device(device):
            return cupy.asarray(values, dtype=dtype)

    def full(self, shape: Shape, value: float, dtype: Any, device: Any) -> Array:
        with cupy.cuda.Device(device):
            return cupy.full(shape, value, dtype=dtype)

    def arange(self, size: int, device: Any) -> Array:
        with cupy.cuda.Device(device):
            return cupy.arange(size)

    def on_device(self, device: Any) -> Any:
        return cupy.cuda.Device(device)

    def call(self, function: Callable[..., Any], static: Hashable, *inputs: Any) -> Any:
        arrays = filter(self.owns, self.flatten(inputs)[0])
        device = next(map(self.device_of, arrays), None)
        with self.on_device(device):
            return function(static, *inputs)

    def copy(self, array: Array) -> Array:
        return array.copy()

    def to_numpy(self, array: Array) -> Array:
        return cupy.asnumpy(array)

    def seed(self, rng: Any) -> Any:
        if isinstance(rng, cupy.random.Generator):
            return int(rng.integers(0, 2**62))
        return super().seed(rng)

    def random(
        self,
        distribution: Distribution,
        seed: Any,
        stream: tuple[Any, ...],
        shape: Shape,
        dtype: Any,
        device: Any,
    ) -> Array:
        with cupy.cuda.Device(device):
            seed = stream_seed(seed, stream)
            bits = cupy.random.Philox4x3210(seed, size=_GENERATOR_STATES)
            generator = cupy.random.Generator(bits)
            if distribution == "normal":
                return generator.standard_normal(shape, dtype=dtype)
            return generator.random(shape, dtype=dtype)

    def allocated(self, staged: Any, rows: Array) -> int:
        allocations = _Allocations()
        with allocations:
            staged(rows)
        return allocations.bytes

    def scatter(self, array: Array, indices: Array, values: Array) -> Array:
        result = array.copy()
        rows = result.reshape(-1, array.shape[-1])
        columns = indices.reshape(len(rows), -1)
        rows[cupy.arange(len(rows))[:, None], columns] = values.reshape(columns.shape)
        return result

    def put_row(self, matrix: Array, index: Array, row: Array) -> Array:
        return put_row_in_place(self, cupy.ascontiguousarray(matrix), index, row)


backend = CuPyBackend()
