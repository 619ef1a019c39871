"""The two ways into a Stan model, on C functions that Python stands behind."""

import ctypes
from types import SimpleNamespace

import numpy as np
import pytest

from anygauss.interop._stan_calls import Job, ThroughC, caller_for

ROWS = np.array([[9.0, 9.0], [1.0, 2.0], [-1.0, 0.0], [3.0, 4.0]])
DOUBLES, POINTER = ctypes.POINTER(ctypes.c_double), ctypes.c_void_p


def c_model(reason, freed):
    """Make a normal that rejects a negative first coordinate, and adds 1 for its Jacobian."""
    message = ctypes.create_string_buffer(reason)

    def gradient(model, propto, jacobian, x, value, slope, error):
        if x[0] < 0:
            error[0] = ctypes.addressof(message)
            return -1
        value[0] = jacobian - (x[0] ** 2 + x[1] ** 2) / 2
        slope[0], slope[1] = -x[0], -x[1]
        return 0

    def value(*arguments):
        return gradient(*arguments[:-1], [0, 0], arguments[-1])

    def function(body, arrays):
        types = POINTER, ctypes.c_bool, ctypes.c_bool, *[DOUBLES] * arrays
        return ctypes.CFUNCTYPE(ctypes.c_int, *types, ctypes.POINTER(POINTER))(body)

    def free(address):
        freed.append(ctypes.string_at(address))

    library = {
        "bs_log_density": function(value, 2),
        "bs_log_density_gradient": function(gradient, 3),
        "bs_free_error_msg": ctypes.CFUNCTYPE(None, POINTER)(free),
    }
    return SimpleNamespace(model=1, stanlib=library)


@pytest.mark.parametrize("with_gradients", [False, True])
def test_c_fills_in_its_span_of_rows_and_frees_each_message(with_gradients):
    freed, gradients = [], np.full(ROWS.shape, 7.0)
    job = Job(ROWS, True, np.full(4, 7.0), gradients if with_gradients else None)
    ThroughC(c_model(b"rejected", freed))(job, 1, 4)
    np.testing.assert_equal(job.values, [7, -1.5, -np.inf, -11.5])
    expected = [[7, 7], [-1, -2], [0, 0], [-3, -4]] if with_gradients else 7.0
    np.testing.assert_equal(gradients, expected)
    assert freed == [b"rejected"]


def test_c_is_given_doubles_in_its_own_order():
    job = Job.of(np.asfortranarray(ROWS, np.float32), False, gradients=False)
    ThroughC(c_model(b"", []))(job, 0, 4)
    np.testing.assert_equal(job.values, [-81, -2.5, -np.inf, -12.5])


def test_a_bad_index_in_c_is_raised():
    call = ThroughC(c_model(b"index 3 out of range", []))
    with pytest.raises(IndexError, match="index 3"):
        call(Job(ROWS, True, np.empty(4), None), 0, 4)


def test_a_method_that_the_user_has_replaced_is_still_called():
    model = type("StanModel", (), {"__module__": "bridgestan.model"})()
    vars(model).update(vars(c_model(b"", [])))
    job = Job(ROWS, False, np.empty(4), None)
    caller_for(model)(job, 1, 2)
    model.log_density = lambda row, **options: 5.0
    caller_for(model)(job, 3, 4)
    assert (job.values[1], job.values[3]) == (-2.5, 5.0)
