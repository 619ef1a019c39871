"""The stand-in as modules named `cupy`, which can be imported only for a while."""

import sys
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

from conformance.support.cupy_stand_in import cuda, fft, functions, linalg, random

_MEMBERS = {
    "cupy": {"__version__": "14.0.0", **functions.MEMBERS},
    "cupy.cuda": {
        "Device": cuda.Device,
        "MemoryHook": cuda.MemoryHook,
        "is_available": lambda: True,
    },
    "cupy.cuda.device": {"Device": cuda.Device},
    "cupy.cuda.memory_hook": {"MemoryHook": cuda.MemoryHook},
    "cupy.cuda.runtime": {"getDeviceCount": lambda: cuda.DEVICES},
    "cupy.fft": fft.MEMBERS,
    "cupy.linalg": linalg.MEMBERS,
    "cupy.random": random.MEMBERS,
    "cupyx": {"errstate": linalg.errstate},
}


def _build():
    modules = {}
    for name, members in _MEMBERS.items():
        modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
        vars(modules[name]).update(members)
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(modules[parent], child, modules[name])
    return modules


_MODULES = _build()


@contextmanager
def installed():
    """Make `import cupy` give the stand-in, inside the `with` block only.

    Other libraries look for CuPy in `sys.modules`. Outside the block they find none,
    so the tests of other backends run as they would without the stand-in.
    """
    before = {name: sys.modules[name] for name in _MODULES if name in sys.modules}
    sys.modules.update(_MODULES)
    try:
        yield
    finally:
        for name in _MODULES:
            del sys.modules[name]
        sys.modules.update(before)
