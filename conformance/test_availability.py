"""One test for each backend, whose skip says why the rest did not run on it."""

import pytest

from anygauss.backend import backend_of
from conformance.support import libraries


def test_backend_is_found_from_its_arrays(backend_name):
    if reason := libraries.why_unavailable(backend_name):
        pytest.skip(f"{backend_name}: {reason}")
    lib = libraries.load(backend_name)[-1]
    with lib.active():
        assert backend_of(lib.array([1.0])) == lib.backend
