"""`cupy.ndarray`, and the rules for what may meet one in a kernel."""

import sys

import numpy as np

from conformance.support.cupy_stand_in import cuda
from conformance.support.cupy_stand_in.costs import pay

# CuPy looks a scalar up by its exact type, so an `IntEnum` is not one.
_SCALARS = {bool, int, float, complex} | {np.dtype(c).type for c in "?bhilqBHILQefdFD"}
_current = cuda.current


def view(values, device):
    """Wrap NumPy values that need no new memory."""
    array = object.__new__(ndarray)
    array._values, array._device = values, device
    return array


def result(values, launches=1):
    """Wrap what a kernel wrote to new memory on the current device."""
    values = np.asarray(values)
    pay("launches", launches)
    cuda.allocate(values.nbytes)
    return view(values, _current.device)


def values_of(array):
    """Give a kernel the NumPy values of an array, which must be on its device."""
    if type(array) is not ndarray:
        raise TypeError(f"Unsupported type {type(array)}")
    if array._device != _current.device:
        raise ValueError(
            f"The device where the array resides ({array._device}) is different from"
            f" the current device ({_current.device})"
        )
    return array._values


def operand(value):
    """Do as `values_of`, but let a plain scalar through."""
    return value if type(value) in _SCALARS else values_of(value)


def elementwise(function):
    """Make a ufunc. A GPU gives no floating-point warnings."""
    quiet = np.errstate(all="ignore")(function)
    return lambda *operands: result(quiet(*map(operand, operands)))


def array(obj, dtype=None, copy=True, order="K"):
    if type(obj) is ndarray:
        same = obj._device == _current.device and (dtype is None or obj.dtype == dtype)
        return obj if same and not copy else result(np.array(obj._values, dtype))
    if isinstance(obj, list | tuple) and obj and all(type(x) is ndarray for x in obj):
        return result(np.array([values_of(x) for x in obj], dtype), len(obj))
    values = np.array(obj, dtype)
    if values.dtype.kind not in "biufc":
        raise ValueError(f"Unsupported dtype {values.dtype}")
    if values.ndim == 0:  # A kernel fills it in.
        return result(values)
    pay("uploads")
    return result(values, launches=0)


def _read_index(key):
    """Give NumPy's form of an index, and the launches that gathering by it takes."""
    parts, gathers = [], 0
    for part in key if type(key) is tuple else (key,):
        if type(part) is ndarray:
            part, gathers = values_of(part), gathers + 1
            if part.dtype == bool:  # The host must learn the result's size.
                pay("reads")
        elif isinstance(part, list | np.ndarray):
            pay("uploads")
            gathers += 1
        parts.append(part)
    if not any(part is ... for part in parts):
        parts.append(...)  # Or NumPy would give a scalar where CuPy gives a view.
    return tuple(parts), gathers if gathers < 2 else gathers + 2


def _function(name):
    return getattr(sys.modules["cupy"], name, None)


class ndarray:
    """As in CuPy, there is no `__index__` and no `__array_namespace__`."""

    __module__ = "cupy"
    __slots__ = ("__weakref__", "_device", "_values")
    __array_priority__ = 100
    __hash__ = None

    shape = property(lambda self: self._values.shape)
    ndim = property(lambda self: self._values.ndim)
    size = property(lambda self: self._values.size)
    dtype = property(lambda self: self._values.dtype)
    nbytes = property(lambda self: self._values.nbytes)
    itemsize = property(lambda self: self._values.itemsize)
    device = property(lambda self: cuda.Device(self._device))
    T = property(lambda self: view(self._values.T, self._device))
    mT = property(lambda self: view(self._values.mT, self._device))

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __dlpack__(self, **_):
        raise BufferError("the memory is a GPU's")

    # NumPy's functions hand over to CuPy's of the same name.

    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        own = _function(ufunc.__name__) if method == "__call__" else None
        return own(*inputs, **keywords) if own else NotImplemented

    def __array_function__(self, function, types, arguments, keywords):
        own = _function(function.__name__) if set(types) == {ndarray} else None
        return own(*arguments, **keywords) if own else NotImplemented

    def get(self):
        pay("reads")
        return self._values.copy()

    def __reduce__(self):
        """An unpickled array lands on whichever device is then current."""
        return array, (self.get(),)

    def __deepcopy__(self, memo):
        with self.device:
            return self.copy()

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key):
        key, launches = _read_index(key)
        if not launches:
            return view(self._values[key], self._device)
        return result(values_of(self)[key].copy(), launches)

    def __setitem__(self, key, value):
        key, launches = _read_index(key)
        pay("launches", max(launches, 1))
        values_of(self)[key] = operand(value)

    def astype(self, dtype, order="K", casting=None, subok=None, copy=True):
        if not copy and self.dtype == dtype:
            return self
        with np.errstate(all="ignore"):
            return result(values_of(self).astype(dtype))

    def copy(self, order="C"):
        """The copy is on the current device, wherever the original is."""
        return result(self._values.copy())

    def reshape(self, *shape):
        shape = shape[0] if len(shape) == 1 else shape
        try:
            return view(self._values.reshape(shape, copy=False), self._device)
        except ValueError:
            return result(self._values.reshape(shape))

    def ravel(self):
        return self.reshape(-1)

    def __matmul__(self, other):
        return _function("matmul")(self, other)


def _reading(name):
    return lambda self, *arguments: getattr(self.get(), name)(*arguments)


def _delegating(name):
    return lambda self, *arguments, **keywords: _function(name)(
        self, *arguments, **keywords
    )


def _add_operator(name, function):
    ufunc = elementwise(function)

    def in_place(self, other):
        pay("launches")
        with np.errstate(all="ignore"):
            function(values_of(self), operand(other), out=self._values)
        return self

    setattr(ndarray, f"__{name}__", ufunc)
    setattr(ndarray, f"__r{name}__", lambda self, other: ufunc(other, self))
    setattr(ndarray, f"__i{name}__", in_place)


def _comparison(function):
    ufunc = elementwise(function)

    def compare(self, other):
        if getattr(other, "__array_ufunc__", True) is None:  # As `pytest.approx` has.
            return NotImplemented
        if type(other) is np.ndarray and other.ndim == 0:
            other = other.item()
        if function in (np.equal, np.not_equal) and type(other).__eq__ is object.__eq__:
            return result(np.full(self.shape, function is np.not_equal))
        return ufunc(self, other)

    return compare


_READS = "item tolist __bool__ __int__ __float__ __repr__ __str__ __format__"
_METHODS = "all any argmax argmin cumsum max mean min prod squeeze std sum swapaxes var"
_UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.abs, "invert": np.invert}
_BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
}
_COMPARISONS = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}

for _name in _READS.split():
    setattr(ndarray, _name, _reading(_name))
for _name in _METHODS.split():
    setattr(ndarray, _name, _delegating(_name))
for _name, _ufunc in _UNARY.items():
    setattr(ndarray, f"__{_name}__", elementwise(_ufunc))
for _name, _ufunc in _BINARY.items():
    _add_operator(_name, _ufunc)
for _name, _ufunc in _COMPARISONS.items():
    setattr(ndarray, f"__{_name}__", _comparison(_ufunc))
