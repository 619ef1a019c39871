"""Compiled programs are reused whenever they can be, and never when they are stale."""

import argparse
import gc
import weakref
from dataclasses import dataclass
from functools import cached_property, partial
from types import ModuleType, SimpleNamespace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import anygauss as ag
from anygauss import constraints
from tests.support import (
    JAX,
    MEAN,
    PRECISION,
    assert_close,
    centre,
    each_method,
    may_be_unreliable,
    three_normals,
)


def value_seen(function, **options):
    """Give what a compiled method takes `function(x)` to be, as its log evidence."""
    proposal = ag.Gaussian.diagonal(jnp.zeros(()), 1.0)
    target = ag.Target(partial(plus_standard_normal, function), **options)
    return float(ag.importance(target, proposal, 2, rng=0).log_evidence)


def plus_standard_normal(function, x, *args):
    return function(x, *args) + jax.scipy.stats.norm.logpdf(x)


# Each of these gives a function, and a way to set the value that it returns.


def rebound_closure():
    data = jnp.zeros(())

    def change(value):
        nonlocal data
        data = jnp.asarray(value)

    return lambda x: data, change


def numpy_array_in_place():
    data = np.zeros(1000)
    return lambda x: data.sum(), partial(data.__setitem__, 517)


def list_entry():
    data = [0.0]
    return lambda x: data[0], partial(data.__setitem__, 0)


def nested_dict_entry():
    data = {"prior": {"mean": 0.0}}
    return lambda x: data["prior"]["mean"], partial(data["prior"].__setitem__, "mean")


def data_frame():
    frame = pd.DataFrame({"y": [0.0, 0.0]})
    return lambda x: frame.y.sum(), partial(frame.loc.__setitem__, (1, "y"))


def attribute():
    @dataclass
    class Model:
        data: float = 0.0

        def __call__(self, x):
            return self.data

    model = Model()
    return model, partial(setattr, model, "data")


def slot_of_a_bound_method():
    class Model:
        __slots__ = ("data",)

        def log_density(self, x):
            return self.data

    model = Model()
    return model.log_density, partial(setattr, model, "data")


def attribute_of_a_base_class():
    class Base:
        data = 0.0

    class Model(Base):
        @property
        def value(self):
            return self.data

    model = Model()
    return lambda x: model.value, partial(setattr, Base, "data")


def global_of_a_helper():
    module = ModuleType("notebook")
    exec("def helper(): return data\ndef function(x): return helper()", vars(module))
    return module.function, partial(setattr, module, "data")


def redefined_helper():
    module = ModuleType("notebook")
    exec("def function(x): return helper()", vars(module))
    return module.function, lambda v: exec(f"def helper(): return {v}", vars(module))


def attribute_of_a_module():
    module = ModuleType("settings")
    return lambda x: module.data, partial(setattr, module, "data")


def module_held_by_an_object():
    holder = SimpleNamespace(settings=ModuleType("settings"))
    return lambda x: holder.settings.data, partial(setattr, holder.settings, "data")


def global_read_by_an_operator():
    module = ModuleType("notebook")
    exec("class Data:\n  def __getitem__(self, i): return data", vars(module))
    data = module.Data()
    return lambda x: data[0], partial(setattr, module, "data")


def namespace_of_the_standard_library():
    options = argparse.Namespace()
    return lambda x: options.data, partial(setattr, options, "data")


def behind_the_users_own_jit():
    state = {}
    return jax.jit(lambda x: state["data"] + 0 * x), partial(state.__setitem__, "data")


def body_of_a_scan():
    state = {}

    def body(carry, _):
        return state["data"] + 0 * carry, None

    return lambda x: jax.lax.scan(body, x, length=2)[0], partial(
        state.__setitem__, "data"
    )


def default_argument():
    data = np.zeros(())
    return lambda x, data=data: data + 0.0, data.fill


def keyword_of_a_partial():
    data = np.zeros(())
    return partial(lambda x, data: data + 0.0, data=data), data.fill


def field_of_an_equinox_module():
    class Model(eqx.Module):
        data: np.ndarray

        def __call__(self, x):
            return self.data + 0.0

    model = Model(np.zeros(()))
    return model, model.data.fill


@pytest.mark.parametrize(
    "make",
    [
        rebound_closure,
        numpy_array_in_place,
        list_entry,
        nested_dict_entry,
        data_frame,
        attribute,
        slot_of_a_bound_method,
        attribute_of_a_base_class,
        global_of_a_helper,
        redefined_helper,
        attribute_of_a_module,
        module_held_by_an_object,
        global_read_by_an_operator,
        namespace_of_the_standard_library,
        behind_the_users_own_jit,
        body_of_a_scan,
        default_argument,
        keyword_of_a_partial,
        field_of_an_equinox_module,
    ],
)
def test_changed_data_is_seen(make):
    function, change = make()
    for value in -1.0, -2.0:  # Python hashes these two alike.
        change(value)
        assert value_seen(function) == pytest.approx(value)


def test_changed_args_are_seen():
    traced, static = np.zeros(()), SimpleNamespace()
    for first, second in (1.0, 10.0), (2.0, 10.0), (2.0, 20.0):
        traced[...], static.value = first, second
        seen = value_seen(lambda x, a, b: a + b.value, args=(traced, static))
        assert seen == pytest.approx(first + second)


def test_changed_constraints_are_seen():
    for bound in 1.0, 2.0:
        marks = constraints.greater_than(bound), constraints.fixed(bound)
        target = ag.Target(lambda p: -((p[0] - 5 * p[1]) ** 2), constraints=marks)
        mode = ag.map_estimate(target, (JAX.array(3), 0.0))
        assert_close(mode.position, (5 * bound, bound), 1e-5)


def test_a_changed_postprocess_is_seen():
    factor, gaussian = np.ones(()), ag.Gaussian.diagonal(JAX.array(MEAN), 1.0)
    target = three_normals(JAX, postprocess=lambda x, *_: factor * x)
    first = ag.importance(target, gaussian, 2, rng=0).draws
    factor.fill(2)
    assert_close(ag.importance(target, gaussian, 2, rng=0).draws, 2 * first)


@each_method
@may_be_unreliable
def test_new_data_and_seeds_compile_nothing(method, compilations):
    method(three_normals(JAX), JAX.array([0, 0, 0]))
    target, init = (
        three_normals(JAX, MEAN + 3, 2 * PRECISION, 5.0),
        JAX.array([1, 2, 3]),
    )
    seed = {} if method is ag.map_estimate else {"rng": 2**40}
    centre(method(three_normals(JAX), init))
    compilations.clear()
    found = centre(method(target, init, **seed))
    assert compilations == []
    assert_close(found, MEAN + 3, 0.5)


def test_new_numpy_data_of_a_constrained_model_compiles_nothing(compilations):
    def log_density(p, y):
        return jax.scipy.stats.norm.logpdf(y, p["mu"], p["sigma"]).sum()

    def estimate(y):
        marks = {"sigma": constraints.positive}
        target = ag.Target(log_density, args=(y,), constraints=marks, backend="jax")
        return ag.map_estimate(target, {"mu": 0.0, "sigma": 1.0}).position

    estimate(np.array([0.0, 1.0]))
    assert compilations
    compilations.clear()
    assert_close(estimate(np.array([1.0, 7.0])), {"mu": 4.0, "sigma": 3.0}, 1e-5)
    assert compilations == []


def test_a_fresh_closure_over_the_same_data_compiles_nothing(compilations):
    data = jnp.ones(())
    for _ in range(2):
        compilations.clear()
        assert value_seen(lambda x: data) == pytest.approx(1)
    assert compilations == []


def test_an_object_that_caches_on_first_use_compiles_once(compilations):
    class Model:
        @cached_property
        def data(self):
            return np.ones(())

        def __call__(self, x):
            return self.data

    model = Model()
    value_seen(model)
    compilations.clear()
    assert value_seen(model) == pytest.approx(1)
    assert compilations == []


def test_the_cache_holds_no_data():
    data = np.arange(3.0)
    reference = weakref.ref(data)
    assert value_seen(lambda x, data=data: (data + 0 * x).sum()) == pytest.approx(3)
    del data
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("kernels", ["host", "device"])
def test_an_array_refilled_in_place_is_seen_in_single_precision(dtype, kernels):
    y = np.ones(30, dtype)
    with jax.enable_x64(False):
        target = ag.Target(lambda mu: -jnp.sum((mu - y) ** 2), kernels=kernels)
        for value in 1, 5:
            y[:] = value
            assert ag.map_estimate(target, jnp.zeros(())).position == pytest.approx(
                value, abs=1e-3
            )


def test_new_closed_over_data_compiles_nothing(compilations):
    for value in 1.0, 2.0:
        compilations.clear()
        data = np.full(2, value)
        assert value_seen(lambda x, data=data: (data + 0 * x).sum()) == pytest.approx(
            2 * value
        )
    assert compilations == []


@pytest.mark.parametrize("chosen", [None, "bfloat16"])
def test_products_are_exact_unless_the_user_chose_otherwise(chosen):
    def fit(design):
        return ag.laplace(
            ag.Target(lambda b, x: -((x @ b) ** 2).sum(), args=design),
            jnp.zeros(2),
            draws=0,
            rng=0,
        )

    with jax.default_matmul_precision(chosen):
        lines = str(jax.make_jaxpr(fit)(jnp.ones((3, 2)))).splitlines()
    precisions = [line for line in lines if "precision=" in line]
    assert sum("dot_general" in line for line in lines) == len(precisions) > 0
    assert {"HIGHEST" in line for line in precisions} == {chosen is None}
