"""`cupy.linalg`, whose failures give NaN unless `cupyx.errstate` says to raise."""

import threading
from contextlib import contextmanager

import numpy as np

from conformance.support.cupy_stand_in.arrays import result, values_of
from conformance.support.cupy_stand_in.costs import pay

_LAUNCHES = 4  # An estimate, for one call of cuSOLVER.


class _Errors(threading.local):
    linalg = "ignore"


_errors = _Errors()


@contextmanager
def errstate(*, linalg=None):
    before, _errors.linalg = _errors.linalg, linalg or _errors.linalg
    try:
        yield
    finally:
        _errors.linalg = before


def _succeeds(function, matrix):
    try:
        function(matrix)
    except np.linalg.LinAlgError:
        return False
    return True


def _solver(function, may_fail=None):
    """Wrap a factorisation. `may_fail` raises for the finite matrices that it refuses."""

    @np.errstate(all="ignore")
    def run(a, *arguments, **keywords):
        matrices = values_of(a)
        good = np.array(np.isfinite(matrices).all(axis=(-2, -1)))
        if may_fail and not _succeeds(may_fail, matrices):
            for index in np.ndindex(good.shape):
                good[index] &= _succeeds(may_fail, matrices[index])
        if _errors.linalg == "raise":
            pay("reads")  # Of cuSOLVER's status.
            if not good.all():
                raise np.linalg.LinAlgError("Error reported by cuSOLVER")

        def spoil(part):
            keep = good.reshape(good.shape + (1,) * (np.ndim(part) - good.ndim))
            return result(np.where(keep, part, np.nan).astype(a.dtype), launches=0)

        # The identity takes each bad matrix's place, so that the others get answers.
        identity = np.eye(*a.shape[-2:], dtype=a.dtype)
        safe = np.where(good[..., None, None], matrices, identity)
        parts = function(safe, *arguments, **keywords)
        pay("launches", _LAUNCHES)
        return tuple(map(spoil, parts)) if isinstance(parts, tuple) else spoil(parts)

    return run


def solve(a, b):
    if b.ndim > 1 and a.shape[:-1] != b.shape[:-1]:
        raise ValueError("a must have (..., M, M) shape and b must have (..., M, K)")
    return _solver(np.linalg.solve, np.linalg.inv)(a, values_of(b))


@np.errstate(all="ignore")
def norm(x, ord=None, axis=None, keepdims=False):
    return result(np.linalg.norm(values_of(x), ord, axis, keepdims), 3)


def lstsq(a, b, rcond=None):
    return tuple(map(result, np.linalg.lstsq(values_of(a), values_of(b), rcond)))


MEMBERS = {
    "LinAlgError": np.linalg.LinAlgError,
    "cholesky": _solver(np.linalg.cholesky, np.linalg.cholesky),
    "inv": _solver(np.linalg.inv, np.linalg.inv),
    "lstsq": lstsq,
    "norm": norm,
    "solve": solve,
    **{
        name: _solver(getattr(np.linalg, name))
        for name in ("det", "eigh", "eigvalsh", "pinv", "qr", "slogdet", "svd")
    },
}
