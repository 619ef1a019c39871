"""Positions as people write them give the tidy result, or an error that says why."""

from collections import OrderedDict, namedtuple
from dataclasses import dataclass

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import anygauss as ag
from tests.support import JAX, TORCH, assert_close, assert_names, host


def around_two(position):
    """Independent N(2, 1), over all the leaves of any structure."""
    return -sum(((leaf - 2) ** 2).sum() for leaf in jax.tree.leaves(position)) / 2


def read_only(array):
    array.flags.writeable = False
    return array


Pair = namedtuple("Pair", "slope intercept")

ARRAYS = {
    "float": (0.5, ()),
    "int": (1, ()),
    "list of floats": ([0.0, 1.0], (2,)),
    "list of ints": ([0, 1], (2,)),
    "nested list": ([[0, 1.5, 3], [1, 1, 1]], (2, 3)),
    "list of one": ([0.0], (1,)),
    "NumPy scalar": (np.float64(0.5), ()),
    "list of NumPy scalars": (list(np.zeros(2)), (2,)),
    "0-d array": (np.array(0.5), ()),
    "read-only": (read_only(np.zeros(3)), (3,)),
    "strided": (np.arange(6.0)[::-2], (3,)),
    "transposed": (np.arange(6.0).reshape(2, 3).T, (3, 2)),
    "broadcast": (np.broadcast_to(0.0, (2, 2)), (2, 2)),
}


@pytest.mark.parametrize(("init", "shape"), ARRAYS.values(), ids=ARRAYS)
def test_one_array_however_it_is_written(init, shape):
    assert_close(ag.map_estimate(around_two, init).position, np.full(shape, 2.0), 1e-5)
    draws = ag.laplace(around_two, init, draws=30, rng=0).draws
    assert (draws.shape, draws.dtype) == ((30, *shape), np.float64)


STRUCTURES = {
    "tuple of floats": lambda array: (0.0, array(1.0)),
    "list of arrays": lambda array: [array([0, 0]), array([[1]])],
    "named tuple": lambda array: Pair(array([0, 1]), 0),
    "ordered dict": lambda array: OrderedDict(b=array(0), a=array([1, 1])),
    "integer keys": lambda array: {2: array(0), 10: array([1, 1])},
    "empty leaf": lambda array: {"a": array([]), "b": array([0, 1])},
    "empty matrix": lambda array: {"a": array([0]), "b": array(np.zeros((0, 3)))},
    "empty nodes": lambda array: {"a": {}, "b": (), "c": [], "d": array(0)},
    "None": lambda array: {"bias": None, "weight": array([0, 1])},
}


@pytest.mark.parametrize("make", STRUCTURES.values(), ids=STRUCTURES)
def test_results_have_the_structure_of_init(eager, make):
    init = make(eager.array)
    result = ag.fit(around_two, init, draws=30, rng=0)
    twos = jax.tree.map(lambda leaf: np.full(np.shape(leaf), 2.0), init)
    assert_close(result.gaussian.mean, twos, 0.1)
    assert type(result.draws) is type(init)
    for draws, leaf in zip(*map(jax.tree.leaves, (result.draws, twos)), strict=True):
        assert isinstance(draws, eager.kind)
        assert draws.shape == (30, *leaf.shape)
    assert len(result.summary().names) == result.gaussian.dim


def test_a_transposed_array_keeps_its_elements_in_place(eager):
    wanted = eager.array(np.arange(6.0).reshape(3, 2))

    def two_wells(x):  # Each element stays on the side where it starts.
        return -(((x - wanted) ** 2 - 1) ** 2).sum()

    sides = np.array([[1, -1, -1], [1, 1, -1]])
    init = eager.array(host(wanted).T + 1.1 * sides).T
    assert_close(
        ag.map_estimate(two_wells, init).position, host(wanted) + sides.T, 1e-4
    )


def test_plain_numbers_take_the_dtype_of_the_arrays_beside_them(library):
    init = {"a": library.array([0, 0], "float32"), "b": 1, "c": [0.5, 0.5]}
    position = ag.map_estimate(around_two, init).position
    assert {leaf.dtype for leaf in position.values()} == {init["a"].dtype}
    assert_close(position, {"a": np.full(2, 2), "b": 2, "c": np.full(2, 2)}, 0.01)


def test_a_float32_scalar_stays_float32():
    assert ag.map_estimate(around_two, np.float32(0)).position.dtype == np.float32


def test_starts_may_be_lists():
    mode = ag.map_estimate(around_two, starts={"a": [0, 1, 5], "b": [[0, 0]] * 3})
    assert_close(mode.position, {"a": np.full(3, 2), "b": np.full((3, 2), 2)}, 1e-5)
    assert mode.converged.tolist() == [True] * 3


def test_torch_parameters_are_read_and_left_alone():
    layer = torch.nn.Linear(2, 1)
    init = dict(layer.named_parameters())
    before = {name: value.detach().clone() for name, value in init.items()}
    x = torch.tensor([[1.0, 0.0], [0.0, 1.0], [1.0, 1.0], [2.0, -1.0]])
    y = x @ torch.tensor([[3.0], [-1.0]]) + 0.5

    def log_density(p):
        return -((torch.func.functional_call(layer, p, x) - y) ** 2).sum()

    draws = ag.fit(log_density, init, draws=30, rng=0).draws
    assert not draws["weight"].requires_grad
    found = ag.map_estimate(log_density, init).position
    assert_close(found, {"weight": np.array([[3, -1]]), "bias": np.array([0.5])}, 0.01)
    assert_close(dict(layer.named_parameters()), before, 0)
    assert [value.grad for value in layer.parameters()] == [None, None]


def test_an_equinox_module_with_function_leaves_is_a_position():
    network = eqx.nn.MLP(2, 1, 2, 1, key=jax.random.key(0))

    def log_density(network):
        return around_two(eqx.filter(network, eqx.is_array))

    mode = ag.map_estimate(log_density, network).position
    # Each hidden unit gives 2 + 2 + 2, and the output 2 · 6 + 2 · 6 + 2.
    assert_close(mode(jnp.ones(2)), np.array([26.0]), 1e-4)
    result = ag.importance(log_density, ag.Gaussian.diagonal(mode, 1.0), 30, rng=0)
    outputs = eqx.filter_vmap(lambda network: network(jnp.ones(2)))(result.draws)
    assert outputs.shape == (30, 1)
    assert "layers.0.weight[1,0]" in result.summary().names


@pytest.mark.parametrize("dtype", ["int64", "bool"])
def test_an_integer_array_is_ambiguous(library, dtype):
    init = {"mu": 0.0, "counts": library.array([1, 0], dtype)}
    with pytest.raises(TypeError) as error:
        ag.map_estimate(around_two, init)
    assert_names(error, "init['counts']", "float", "constraints.fixed")


@dataclass
class Opaque:
    mu: float


MIXTURES = {
    "two dtypes": ({"a": np.zeros(2), "b": np.zeros(2, "float32")}, "float32"),
    "two libraries": ({"a": torch.zeros(2), "b": np.zeros(2)}, "numpy"),
    "two devices": ({"a": torch.zeros(2), "b": torch.zeros(2, device="meta")}, "meta"),
    "half precision": ({"b": np.zeros(2, "float16")}, "float16"),
    "complex array": ({"b": np.zeros(2, complex)}, "complex"),
    "complex number": ({"b": 1j}, "complex"),
    "string": ({"a": 0.0, "b": "normal"}, "str"),
    "bool": ({"a": 0.0, "b": True}, "bool"),
    "dataclass": ({"b": Opaque(0.0)}, "Opaque"),
}


@pytest.mark.parametrize(("init", "cause"), MIXTURES.values(), ids=MIXTURES)
def test_a_leaf_that_cannot_be_a_parameter_is_named(init, cause):
    with pytest.raises(TypeError) as error:
        ag.fit(around_two, init)
    assert_names(error, "init['b']", cause)


@pytest.mark.parametrize("init", [{}, [], np.zeros(0), {"a": None}], ids=repr)
def test_a_position_needs_an_element(init):
    with pytest.raises(ValueError, match="init"):
        ag.fit(around_two, init)


def test_a_module_in_place_of_its_parameters_is_named():
    with pytest.raises((TypeError, ValueError), match="init"):
        ag.fit(around_two, torch.nn.Linear(2, 1))


@pytest.mark.parametrize("other", [TORCH, JAX], ids=str)
class TestPlainFloatsWithAnotherLibrary:
    def test_the_backend_may_be_named(self, other):
        target = ag.Target(lambda x: -other.xp.cosh(x - 2), backend=other.name)
        position = ag.map_estimate(target, 0.0).position
        assert isinstance(position, other.kind)
        assert_close(position, 2.0, 0.01)

    def test_the_backend_follows_args(self, other):
        y = other.array([1, 3])
        target = ag.Target(lambda x, y: -other.xp.cosh(x - y).sum(), args=(y,))
        position = ag.map_estimate(target, 0.0).position
        assert isinstance(position, other.kind)
        assert position.dtype == y.dtype
        assert_close(position, 2.0, 1e-5)

    @pytest.mark.parametrize("kind", ["function", "closure", "converted"])
    def test_otherwise_the_error_says_how_to_choose(self, other, kind):
        y = other.array([1, 3])
        log_density = {
            "function": lambda p: -other.xp.cosh(p["mu"]),
            "closure": lambda p: -((y - p["mu"]) ** 2).sum(),
            "converted": lambda p: -(other.xp.asarray(p["mu"]) ** 2),
        }[kind]
        with pytest.raises((TypeError, ValueError)) as error:
            ag.fit(log_density, {"mu": 0.0})
        assert_names(error, "backend=")
