"""CuPy: NumPy's interface on a GPU. Gradients are the user's or central differences."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import array_api_compat.cupy
import cupy

from anygauss.backend import Array, Backend, Distribution, Shape
from anygauss_backends._shared import amended, put_row_in_place, stream_seed


class CuPyBackend(Backend):
    """The backend for `cupy.ndarray`. A device is its number."""

    name = "cupy"
    xp = amended(array_api_compat.cupy, vecdot=lambda x, y: (x * y).sum(axis=-1))

    def owns(self, value: object) -> bool:
        return isinstance(value, cupy.ndarray)

    def device_of(self, array: Array) -> int:
        return int(array.device.id)

    def default_dtype(self, device: Any) -> Any:
        return cupy.dtype("float64")

    # CuPy creates arrays on the current device, whatever `device=` says.

    def array(self, values: Any, dtype: Any, device: Any) -> Array:
        with cupy.cuda.Device(device):
            return cupy.asarray(values, dtype=dtype)

    def full(self, shape: Shape, value: float, dtype: Any, device: Any) -> Array:
        with cupy.cuda.Device(device):
            return cupy.full(shape, value, dtype=dtype)

    @contextmanager
    def scope(self, device: Any) -> Iterator[None]:
        with cupy.cuda.Device(device):
            yield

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
            generator = cupy.random.default_rng(stream_seed(seed, stream))
            if distribution == "normal":
                return generator.standard_normal(shape, dtype=dtype)
            return generator.random(shape, dtype=dtype)

    def scatter(self, array: Array, indices: Array, values: Array) -> Array:
        result = array.copy()
        rows = result.reshape(-1, array.shape[-1])
        columns = indices.reshape(len(rows), -1)
        rows[cupy.arange(len(rows))[:, None], columns] = values.reshape(columns.shape)
        return result

    def put_row(self, matrix: Array, index: Array, row: Array) -> Array:
        contiguous = cupy.ascontiguousarray(matrix)
        return put_row_in_place(contiguous, index, row, cupy.arange(index.size))


backend = CuPyBackend()
