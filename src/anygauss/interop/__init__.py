"""Models from other libraries, and hand-offs to their NUTS.

No other library is imported until the function that needs it is called.
"""

from anygauss.interop._bambi import from_bambi
from anygauss.interop._hand_off import to_blackjax, to_numpyro, to_pymc
from anygauss.interop._numpyro import from_numpyro
from anygauss.interop._pymc import from_pymc
from anygauss.interop._pyro import from_pyro
from anygauss.interop._stan import from_stan
from anygauss.interop._torch import from_torch

__all__ = [
    "from_bambi",
    "from_numpyro",
    "from_pymc",
    "from_pyro",
    "from_stan",
    "from_torch",
    "to_blackjax",
    "to_numpyro",
    "to_pymc",
]
