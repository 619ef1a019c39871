"""A strict imitation of CuPy 14 over NumPy, so that the CuPy backend runs without a GPU.

It refuses what CuPy refuses: host operands, implicit conversion to NumPy, subclasses of
Python's scalars, and arrays of a device other than the current one. It has two devices,
and it counts what a GPU would pay for. It does not model CUDA's arithmetic.

It has only the part of CuPy that the array API needs, and a little more. Add a function
when the library needs it, with CuPy's own parameters.
"""

from conformance.support.cupy_stand_in.costs import Costs, counting
from conformance.support.cupy_stand_in.modules import installed

__all__ = ["Costs", "counting", "installed"]
