"""`Gaussian` names the argument and the leaf that it cannot take."""

import math

import numpy as np
import pytest

from anygauss import Gaussian
from tests.support import assert_names

NOT_POSITIVE = [0.0, -1.0, math.nan, math.inf]
ROWS = {"a": [1.0, 0.0], "b": [[0.0, 0.0], [1.0, 1.0]]}


@pytest.fixture
def mean(library):
    return {"a": library.array(0), "b": library.array([0, 0])}


@pytest.mark.parametrize(
    ("constructor", "name"),
    [(Gaussian.diagonal, "scale"), (Gaussian.from_precision, "precision")],
)
def test_a_diagonal_that_is_not_positive(mean, constructor, name):
    for value in NOT_POSITIVE:
        with pytest.raises(ValueError) as error:
            constructor(mean, {"a": 1.0, "b": [1.0, value]})
        assert_names(error, f"{name}['b']", "positive")


def test_a_mean_that_is_not_finite(mean):
    with pytest.raises(ValueError) as error:
        Gaussian.diagonal(mean | {"a": math.nan}, 1.0)
    assert_names(error, "mean['a']")


@pytest.mark.parametrize("constructor", [Gaussian.diagonal, Gaussian.from_precision])
def test_a_mean_that_holds_nothing(constructor):
    with pytest.raises(ValueError, match="mean"):
        constructor({}, {})


@pytest.mark.parametrize("scale", [{"a": 1.0}, {"a": 1.0, "b": [1.0] * 3}], ids=repr)
def test_a_scale_of_another_structure(mean, scale):
    with pytest.raises(ValueError) as error:
        Gaussian.diagonal(mean, scale)
    assert_names(error, "scale['b']")


def test_variances_that_are_not_positive(mean):
    for value in NOT_POSITIVE:
        with pytest.raises(ValueError) as error:
            Gaussian.low_rank(mean, 1.0, ROWS, [2.0, value])
        assert_names(error, "variances[1]")


@pytest.mark.parametrize("variances", [2.0, [2.0], [[2.0, 2.0]]], ids=repr)
def test_variances_of_another_shape(mean, variances):
    with pytest.raises(ValueError) as error:
        Gaussian.low_rank(mean, 1.0, ROWS, variances)
    assert_names(error, "variances", "(2,)")


DIRECTIONS = {
    "no leading axis": ({"a": 1.0, "b": [0.0, 0.0]}, "directions"),
    "ragged": ({"a": [1.0, 0.0], "b": [[0.0, 1.0]]}, "directions['b']"),
    "NaN": (ROWS | {"a": [1.0, math.nan]}, "directions['a']"),
    "zero": (ROWS | {"a": [0.0, 0.0]}, "directions"),
    "dependent": ({"a": [1.0, 2.0], "b": [[1.0, 3.0], [2.0, 6.0]]}, "row 1"),
}


@pytest.mark.parametrize(("directions", "leaf"), DIRECTIONS.values(), ids=DIRECTIONS)
def test_bad_directions(mean, directions, leaf):
    with pytest.raises(ValueError) as error:
        Gaussian.low_rank(mean, 1.0, directions, [2.0, 3.0])
    assert_names(error, leaf)


def test_more_directions_than_dimensions():
    with pytest.raises(ValueError, match="directions"):
        Gaussian.low_rank(np.zeros(2), 1.0, np.ones((3, 2)), np.ones(3))


def test_bad_weights_of_a_precision(mean):
    for value in -1.0, math.nan, math.inf:
        with pytest.raises(ValueError) as error:
            Gaussian.from_precision(mean, 1.0, low_rank=(ROWS, [0.0, value]))
        assert_names(error, "low_rank", "[1]")


MATRICES = {
    "shape": (np.eye(2), "(3, 3)"),
    "symmetry": (np.eye(3) + np.eye(3, k=1) / 2, "symmetric"),
    "singular": (np.ones((3, 3)), "positive definite"),
    "indefinite": (2 - np.eye(3), "positive definite"),
    "negative": (-np.eye(3), "positive"),
    "NaN": (np.where(np.eye(3), 1, math.nan), "finite"),
}


@pytest.mark.parametrize(("matrix", "cause"), MATRICES.values(), ids=MATRICES)
def test_a_matrix_that_is_no_covariance(mean, matrix, cause):
    with pytest.raises(ValueError) as error:
        Gaussian.from_covariance(mean, matrix)
    assert_names(error, "matrix", cause)


@pytest.mark.parametrize(
    ("operation", "name"), [("log_density", "x"), ("whiten", "x"), ("color", "z")]
)
@pytest.mark.parametrize("position", [{"a": 0.0}, {"a": 0.0, "b": [0.0]}], ids=repr)
def test_a_position_of_another_structure(mean, operation, name, position):
    with pytest.raises(ValueError) as error:
        getattr(Gaussian.diagonal(mean, 1.0), operation)(position)
    assert_names(error, f"{name}['b']")


def test_a_negative_number_of_draws(mean):
    gaussian = Gaussian.diagonal(mean, 1.0)
    with pytest.raises(ValueError, match=r"^n "):
        gaussian.sample(-1)
    assert gaussian.sample(0)["b"].shape == (0, 2)


def test_a_stack_of_unlike_members(mean):
    first = Gaussian.diagonal(mean, 1.0)
    with pytest.raises(ValueError, match=r"gaussians\[1\]"):
        Gaussian.stack([first, Gaussian.diagonal(mean["b"], 1.0)])
    with pytest.raises(TypeError, match=r"gaussians\[1\]"):
        Gaussian.stack([first, mean])
    with pytest.raises(ValueError, match="gaussians"):
        Gaussian.stack([])
