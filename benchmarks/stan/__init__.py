"""`fit` on posteriordb's Stan programs, beside nutpie's recorded runs."""

import ctypes
import os
from pathlib import Path

# The programs need the C++ library that CmdStan was built with. It must be loaded
# before NumPy loads the system's older one.
if "STAN_PREFIX" in os.environ:
    ctypes.CDLL(str(Path(os.environ["STAN_PREFIX"], "lib", "libstdc++.so.6")))
