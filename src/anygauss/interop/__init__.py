"""Models from NumPyro, PyMC and Pyro, and hand-offs to NUTS.

No other library is imported until the function that needs it is called.
"""

from anygauss.interop._hand_off import to_blackjax, to_numpyro, to_pymc
from anygauss.interop._numpyro import from_numpyro
from anygauss.interop._pymc import from_pymc
from anygauss.interop._pyro import from_pyro

__all__ = [
    "from_numpyro",
    "from_pymc",
    "from_pyro",
    "to_blackjax",
    "to_numpyro",
    "to_pymc",
]
