"""`cupy.random`: generators that belong to one device, and are costly to build."""

import numpy as np

from conformance.support.cupy_stand_in import cuda
from conformance.support.cupy_stand_in.arrays import result
from conformance.support.cupy_stand_in.costs import pay

_DEFAULT_STATES = (
    2048 * 132
)  # CuPy seeds 2048 for each multiprocessor; an H100 has 132.


class BitGenerator:
    def __init__(self, seed=None, *, size=-1):
        pay("generators")
        pay("generator_states", _DEFAULT_STATES if size < 0 else size)
        pay("launches", 2)
        self._device = cuda.current.device
        # CuPy keeps 32 bits of the seed.
        (word,) = np.random.SeedSequence(seed).generate_state(1, np.uint32)
        self._numbers = np.random.default_rng(word)

    def _on_current_device(self):
        if self._device != cuda.current.device:
            raise RuntimeError(
                "This Generator state is allocated in a different device"
            )
        return self._numbers


class XORWOW(BitGenerator):
    pass


class Philox4x3210(BitGenerator):
    pass


class Generator:
    def __init__(self, bit_generator):
        self.bit_generator = bit_generator

    def _draw(self, method, *arguments):
        numbers = self.bit_generator._on_current_device()
        return result(getattr(numbers, method)(*arguments))

    def standard_normal(self, size=None, dtype=np.float64):
        return self._draw("standard_normal", size, dtype).astype(dtype, copy=False)

    def random(self, size=None, dtype=np.float64):
        return self._draw("random", size, dtype).astype(dtype, copy=False)

    def integers(self, low, high=None, size=None, dtype=np.int64, endpoint=False):
        return self._draw("integers", low, high, size, dtype, endpoint)


def default_rng(seed=None):
    return Generator(XORWOW(seed))


MEMBERS = {
    member.__name__: member
    for member in (BitGenerator, Generator, Philox4x3210, XORWOW, default_rng)
}
