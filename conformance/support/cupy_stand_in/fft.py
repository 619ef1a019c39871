"""`cupy.fft`, in one dimension."""

import numpy as np

from conformance.support.cupy_stand_in.arrays import result, values_of


def _transform(function):
    @np.errstate(all="ignore")
    def run(a, n=None, axis=-1, norm=None):
        return result(function(values_of(a), n, axis, norm), launches=3)

    return run


MEMBERS = {
    name: _transform(getattr(np.fft, name)) for name in ("fft", "ifft", "rfft", "irfft")
}
