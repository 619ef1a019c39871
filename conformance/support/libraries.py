"""The array libraries that the suite runs on."""

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

import anygauss as ag
from anygauss.backend import Backend, get_backend, register_backend
from conformance.support import cupy_stand_in

STAND_IN = "cupy-stand-in"
NAMES = (
    *("numpy", "torch", "jax", "strict", "strict-float32"),
    *("cupy", STAND_IN, "torch-cuda"),
)
# These also run with the kernels on the host, as a small fit does by default.
WITH_HOST_KERNELS = ("torch", "jax", "cupy", "torch-cuda")
PRECISIONS = ("float64", "float32")


@dataclass(frozen=True)
class Library:
    """A backend, at one precision and on one device.

    Attributes:
        kernels: Where `target`'s targets have the algorithms' arithmetic run.
        stand_in: Whether its CuPy is the imitation. Its name is `cupy` either way.
    """

    name: str
    backend: Backend
    precision: str
    device: Any
    kernels: str = "device"
    stand_in: bool = False

    def __str__(self):
        name = STAND_IN if self.stand_in else self.name.removesuffix("-float32")
        return f"{name}{'-host' if self.kernels == 'host' else ''}-{self.precision}"

    @property
    def xp(self):
        return self.backend.xp

    @property
    def dtype(self):
        return getattr(self.xp, self.precision)

    @property
    def rounding(self):
        """The tolerance of a short, well-conditioned calculation."""
        return self.by_precision(1e-11, 1e-4)

    def by_precision(self, float64, float32):
        return float64 if self.precision == "float64" else float32

    @contextmanager
    def active(self):
        """Set the library up for this precision."""
        with ExitStack() as undo:
            if self.stand_in:
                undo.enter_context(cupy_stand_in.installed())
            if self.name == "jax":
                # `jax.enable_x64` would not reach the threads that callbacks run on.
                config = import_module("jax").config
                undo.callback(config.update, "jax_enable_x64", config.jax_enable_x64)
                config.update("jax_enable_x64", self.precision == "float64")
            if self.name == "torch":  # On arrays this small, threads only wait.
                torch = import_module("torch")
                undo.callback(torch.set_num_threads, torch.get_num_threads())
                torch.set_num_threads(1)
            yield

    def array(self, values):
        """Convert to a float array: a read-only one, if the library has such."""
        values = np.array(values, self.precision)
        values.flags.writeable = False
        return self.backend.array(values, self.dtype, self.device)

    def integers(self, values):
        return self.backend.array(np.array(values), None, self.device)

    def tree(self, values):
        """Convert the leaves of nested dicts."""
        if isinstance(values, dict):
            return {key: self.tree(value) for key, value in values.items()}
        return self.array(values)

    def target(self, log_density, *args, **options):
        """Make a target, batched by default, converting the NumPy arrays among `args`."""
        args = tuple(self.array(a) if isinstance(a, np.ndarray) else a for a in args)
        options = {"batched": True, "kernels": self.kernels, **options}
        return ag.Target(log_density, args=args, **options)

    def host(self, array):
        """Bring an array to NumPy, having checked its library and device."""
        assert self.backend.owns(array), f"{type(array)} is not {self.name}'s"
        assert self.backend.device_of(array) == self.device
        return np.array(self.backend.to_numpy(array))

    def statuses(self, codes):
        """Do as `host`. Where arrays cannot be compared with a `Status`, these are there."""
        return self.host(codes) if self.backend.compares_enums else np.array(codes)

    def floats(self, array):
        """Do as `host`, and also check the dtype."""
        values = self.host(array)
        assert array.dtype == self.dtype
        return values.astype(float)

    def assert_close(self, actual, expected, tolerance=None, *, relative=False):
        """Check library, device, dtype, shape and values, through nested dicts.

        The tolerance is on the error over 1 + |expected|, or over |expected| alone if
        `relative`. By default it is `rounding`.
        """
        tolerance = self.rounding if tolerance is None else tolerance
        if isinstance(expected, dict):
            assert actual.keys() == expected.keys()
            for key, value in expected.items():
                self.assert_close(actual[key], value, tolerance, relative=relative)
            return
        if not isinstance(expected, np.ndarray) and self.backend.owns(expected):
            expected = self.host(expected)
        np.testing.assert_allclose(
            self.floats(actual),
            np.asarray(expected, float),
            rtol=tolerance,
            atol=0 if relative else tolerance,
            equal_nan=False,
            strict=True,
        )


class _NoDeviceError(Exception):
    pass


def why_unavailable(name):
    """Say why a backend cannot run here, if it cannot."""
    try:
        load(name)
    except (ImportError, ValueError, _NoDeviceError) as error:
        return str(error)
    return None


@cache
def load(name):
    """Give a backend's `Library` for each precision and place of the kernels."""
    if name in ("strict", "strict-float32"):
        return [_strict(name)]
    if name == STAND_IN:
        return _stand_in()
    if name == "torch-cuda":
        backend, cuda = get_backend("torch"), import_module("torch").cuda
        if not cuda.is_available():
            raise _NoDeviceError("Torch sees no CUDA device")
        device = backend.device_of(backend.array(0.0, None, "cuda"))
    else:
        if name == "cupy" and not import_module("cupy").cuda.is_available():
            raise _NoDeviceError("CuPy sees no CUDA device")
        backend = get_backend(name)
        device = backend.device_of(backend.array(0.0, None, None))
    candidates = (Library(name, backend, each, device) for each in PRECISIONS)
    native = list(filter(_has_precision, candidates))
    if name not in WITH_HOST_KERNELS:
        return native
    return native + [replace(lib, kernels="host") for lib in native]


def _stand_in():
    """Load the real CuPy backend over the imitation."""
    if find_spec("cupy"):  # The backend's module can be bound to only one of the two.
        raise _NoDeviceError("CuPy itself is installed")
    with cupy_stand_in.installed():
        backend = get_backend("cupy")
        device = backend.device_of(backend.array(0.0, None, None))
    return [Library("cupy", backend, p, device, stand_in=True) for p in PRECISIONS]


def _strict(name):
    """Use a device that refuses to mix with the default one, or one without float64."""
    backend = import_module("examples.third_party_backend.anygauss_strict").backend
    register_backend(backend)
    if name == "strict":
        return Library(name, backend, "float64", backend.xp.Device("device1"))
    return Library(name, backend, "float32", backend.xp.Device("no_float64"))


def _has_precision(lib):
    if lib.precision == "float32" or lib.name in NAMES:
        return True
    try:
        return lib.array(0.0).dtype == lib.dtype
    except (AttributeError, TypeError, ValueError, RuntimeError):
        return False
