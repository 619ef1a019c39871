"""Common mistakes in a density or its start give an error that names the cause."""

import itertools
import math

import jax
import numpy as np
import pytest
import torch

import anygauss as ag
from anygauss import constraints
from tests.support import JAX, NUMPY, TORCH, assert_names, each_method


def bowl(x):
    return -((x - 1) ** 2).sum(-1) / 2


BOUNDARIES = {
    "zero": (constraints.positive, 0.0),
    "negative": (constraints.positive, [1.0, -1.0]),
    "low": (constraints.greater_than(2), 2),
    "high": (constraints.less_than(2), 2),
    "interval's low": (constraints.interval(0, 1), 0),
    "interval's high": (constraints.interval(0, 1), 1),
    "tie": (constraints.ordered, [0, 0]),
    "first is zero": (constraints.positive_ordered, [0, 1]),
    "corner": (constraints.simplex, [1, 0, 0]),
    "not normalised": (constraints.simplex, [1, 1, 1]),
    "scalar simplex": (constraints.simplex, 1.0),
    "not centred": (constraints.zero_sum, [1, 2]),
    "correlation itself": (constraints.correlation_cholesky, [[1, 0.5], [0.5, 1]]),
    "singular": (constraints.positive_definite, [[1, 1], [1, 1]]),
    "asymmetric": (constraints.positive_definite, [[1, 0.5], [0, 1]]),
    "not square": (constraints.positive_definite, [[1, 0, 0], [0, 1, 0]]),
    "vector": (constraints.positive_definite, [1, 1]),
    "bounds of another shape": (constraints.greater_than([0, 0, 0]), [1, 1]),
}


@pytest.mark.parametrize(("constraint", "value"), BOUNDARIES.values(), ids=BOUNDARIES)
def test_a_start_on_or_beyond_its_boundary(eager, constraint, value):
    target = ag.Target(lambda p: bowl(p["a"]), constraints={"b": constraint})
    with pytest.raises(ValueError) as error:
        ag.fit(target, {"a": eager.array([0]), "b": value})
    assert_names(error, "init['b']")


def test_a_start_on_its_boundary_on_jax():
    target = ag.Target(lambda p: -p["b"], constraints=constraints.positive)
    with pytest.raises(ValueError) as error:
        ag.fit(target, {"b": JAX.array(0)})
    assert_names(error, "init['b']", "boundary")


@each_method
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_start_that_is_not_finite(method, value):
    with pytest.raises(ValueError) as error:
        method(lambda p: bowl(p["b"]), starts={"b": [[0, 0], [0, value]]})
    assert_names(error, "starts['b']", "path 1")


@each_method
def test_a_given_start_outside_the_support(method):
    with pytest.raises(ValueError) as error:
        method(lambda x: np.log(x) - x, starts=[1.0, 2.0, -1.0])
    assert_names(error, "starts[2]")


@pytest.mark.parametrize("method", [ag.map_estimate, ag.laplace, ag.pathfinder, ag.fit])
def test_a_gradient_that_is_not_finite_at_the_start(method):
    # ADVI takes its gradients around the start, never at it.
    with pytest.raises(ValueError) as error:
        method(lambda x: bowl(x) - (x**2).sum().sqrt(), TORCH.array([0, 0]))
    assert_names(error, "gradient", "init")


def test_a_forgotten_sum(library):
    with pytest.raises(ValueError) as error:
        ag.fit(lambda x: -(x**2), library.array([0, 0, 0]))
    assert_names(error, "log_density", "scalar", "(3,)", "sum")


@pytest.mark.parametrize("result", [None, "0.0", (0.0, np.zeros(2)), 1j], ids=repr)
def test_a_result_that_is_no_real_number(result):
    with pytest.raises(TypeError, match="log_density"):
        ag.fit(lambda x: result, np.zeros(2))


UNBATCHED = {
    "sums everything": lambda x: -(x**2).sum(),
    "sums the wrong axis": lambda x: -(x**2).sum(0),
    "indexes the rows": lambda x: -(x[0] ** 2) - x[1] ** 2,
    "sums nothing": lambda x: -(x**2),
    "one term sums everything": lambda x: bowl(x) - (x**2).sum(),
}


@pytest.mark.parametrize("log_density", UNBATCHED.values(), ids=UNBATCHED)
@pytest.mark.parametrize("dim", [2, 4])
def test_batched_is_claimed_wrongly(eager, log_density, dim):
    with pytest.raises(ValueError, match="batched"):
        ag.fit(ag.Target(log_density, batched=True), eager.array(np.zeros(dim)))


def test_rows_that_mix_on_jax():
    target = ag.Target(UNBATCHED["one term sums everything"], batched=True)
    with pytest.raises(ValueError, match="batched"):
        ag.map_estimate(target, JAX.array([0, 0]))


def test_batched_is_forgotten(library):
    with pytest.raises(IndexError) as error:
        ag.fit(lambda x: -(x[:, 0] ** 2), library.array([0, 0]))
    assert_names(error, "batched")


WRONG_GRADIENTS = {
    "sign": lambda x: (bowl(x), x - 1),
    "factor": lambda x: (bowl(x), 2 * (1 - x)),
    "term": lambda x: (bowl(x), -x),
}


@pytest.mark.parametrize("wrong", WRONG_GRADIENTS.values(), ids=WRONG_GRADIENTS)
@pytest.mark.parametrize("start", [0, 1, 30])
def test_a_wrong_gradient(eager, wrong, start):
    with pytest.raises(ValueError) as error:
        ag.fit(ag.Target(bowl, value_and_grad=wrong), eager.array([start] * 3))
    assert_names(error, "value_and_grad", "sign")


def test_a_gradient_of_the_wrong_sign_on_jax():
    target = ag.Target(bowl, value_and_grad=WRONG_GRADIENTS["sign"])
    with pytest.raises(ValueError, match="value_and_grad"):
        ag.map_estimate(target, JAX.array([0, 0]))


def test_a_gradient_that_omits_the_prior_is_caught_from_far_away():
    def log_density(x):
        return 100 * bowl(x) - np.logaddexp(0, 20 * x[0])

    target = ag.Target(
        log_density, value_and_grad=lambda x: (log_density(x), 100 * (1 - x))
    )
    with pytest.raises(ValueError, match="value_and_grad"):
        ag.map_estimate(target, np.full(2, -10.0))


def test_value_and_grad_of_the_negative_density():
    # As one writes it for a minimiser: consistent with itself, but not with the target.
    target = ag.Target(bowl, value_and_grad=lambda x: (-bowl(x), x - 1))
    with pytest.raises(ValueError, match="value_and_grad"):
        ag.map_estimate(target, np.zeros(2))


MISSHAPEN_GRADIENTS = {
    "too short": (lambda b: (bowl(b), {"b": b[:2]}), ["['b']", "(3,)", "(2,)"]),
    "a column": (lambda b: (bowl(b), {"b": b[:, None]}), ["['b']", "(3, 1)"]),
    "summed": (lambda b: (bowl(b), {"b": b.sum()}), ["['b']", "(3,)"]),
    "flat": (lambda b: (bowl(b), 1 - b), ["['b']", "structure"]),
    "another key": (lambda b: (bowl(b), {"c": 1 - b}), ["['b']", "['c']"]),
    "no value": (lambda b: {"b": 1 - b}, ["(value, gradient)"]),
}


@pytest.mark.parametrize(
    ("wrong", "words"), MISSHAPEN_GRADIENTS.values(), ids=MISSHAPEN_GRADIENTS
)
def test_a_gradient_of_the_wrong_shape(library, wrong, words):
    target = ag.Target(lambda p: bowl(p["b"]), value_and_grad=lambda p: wrong(p["b"]))
    with pytest.raises((TypeError, ValueError)) as error:
        ag.map_estimate(target, {"b": library.array([0, 0, 0])})
    assert_names(error, "value_and_grad", *words)


CUT_GRAPHS = {
    "detach": (TORCH, lambda x: bowl(x.detach())),
    "item": (TORCH, lambda x: bowl(x).item()),
    "one term": (TORCH, lambda x: bowl(x) - math.cosh(x[0].item() - 3)),
    "new tensor": (
        TORCH,
        lambda x: bowl(x) + bowl(torch.tensor(x.tolist(), dtype=float)),
    ),
    "no_grad": (TORCH, torch.no_grad()(bowl)),
    "stop_gradient": (JAX, lambda x: bowl(x) + bowl(jax.lax.stop_gradient(x) - 1)),
}


@pytest.mark.parametrize(("owner", "log_density"), CUT_GRAPHS.values(), ids=CUT_GRAPHS)
def test_a_cut_graph(owner, log_density):
    with pytest.raises(ValueError) as error:
        ag.map_estimate(log_density, owner.array([0, 0]))
    assert_names(error, "gradient", "cut")


def test_a_random_density():
    noise = np.random.default_rng(0)
    with pytest.raises(ValueError, match="random"):
        ag.fit(lambda x: bowl(x) + 0.01 * noise.normal(), np.zeros(2))


def test_dropout_left_on():
    dropout, weights = torch.nn.Dropout(0.5), torch.linspace(0, 1, 200)
    with pytest.raises(ValueError, match=r"[Dd]ropout"):
        ag.fit(lambda x: bowl(dropout(x * weights)), torch.ones(1))


def test_a_density_that_changes_its_data():
    def log_density(mu, y):
        y -= mu
        return bowl(y)

    with pytest.raises(ValueError, match="changes its data"):
        ag.fit(ag.Target(log_density, args=(np.zeros(3),)), 1.0)


@pytest.mark.parametrize("wrap", [np.float32, float, np.float64])
def test_lower_precision_is_not_differenced(wrap):
    with pytest.raises(TypeError, match="float32"):
        ag.fit(lambda x: wrap(bowl(x.astype("float32"))), np.zeros(2))


def test_a_result_of_another_library_is_not_differenced():
    with pytest.raises(TypeError) as error:
        ag.fit(lambda x: bowl(torch.as_tensor(x)), np.zeros(2))
    assert_names(error, "torch", "numpy")


@pytest.mark.parametrize("kind", [ValueError, ZeroDivisionError, KeyError])
def test_any_exception_at_the_start_propagates(library, kind):
    def log_density(x):
        raise kind("the user's own")

    with pytest.raises(kind, match="the user's own") as error:
        ag.fit(log_density, library.array([0, 0]))
    assert "backend=" not in "".join(getattr(error.value, "__notes__", []))


@pytest.mark.parametrize("kind", [KeyError, RuntimeError, MemoryError])
def test_a_later_bug_is_not_taken_for_the_edge_of_the_support(eager, kind):
    calls = itertools.count()

    def log_density(x):
        if next(calls) > 7:
            raise kind("the user's own")
        return bowl(x)

    with pytest.raises(kind, match="the user's own"):
        ag.fit(log_density, eager.array([0, 0]), rng=0)


@each_method
def test_a_loss_in_place_of_a_log_density(method):
    target = ag.Target(lambda x: -bowl(x), batched=True)
    with pytest.raises((ag.AnyGaussError, ag.ConvergenceWarning, ag.UnreliableWarning)):
        method(target, NUMPY.array([0, 0]))


@each_method
def test_a_parameter_that_the_density_ignores(eager, method):
    target = ag.Target(lambda p: bowl(p["used"]), batched=True)
    with pytest.raises((ag.AnyGaussError, ag.ConvergenceWarning, ag.UnreliableWarning)):
        method(target, {"used": eager.array([0, 0]), "forgotten": 0.0})


def test_laplace_names_the_flat_leaf():
    with pytest.raises(ag.NotPositiveDefiniteError) as error:
        ag.laplace(lambda p: bowl(p["used"]), {"used": [0, 0], "forgotten": 0.0})
    assert_names(error, "init['forgotten']")
    assert "used" not in str(error.value)
