"""An anygauss backend for array-api-strict, which has the standard and nothing else."""

import array_api_strict

from anygauss.backend import Backend

_ARRAY = type(array_api_strict.asarray(0.0))


class StrictBackend(Backend):
    """The least that a backend defines. Gradients are the user's, or differences."""

    name = "array-api-strict"
    xp = array_api_strict

    def owns(self, value: object) -> bool:
        return isinstance(value, _ARRAY)


backend = StrictBackend()
