"""`Gaussian`, against dense algebra."""

import numpy as np
import pytest

from anygauss import Gaussian
from conformance.support.densities import LOG_2PI, Normal
from conformance.support.methods import assert_covariance_matches, assert_near_mean

DIM = 5
MEAN = np.array([1.0, -2.0, 0.5, 0.0, 3.0])
SCALE = np.array([0.5, 1.0, 2.0, 1.5, 0.8])
ROWS = np.random.default_rng(0).standard_normal((7, DIM))
AMOUNTS = np.array([4.0, 0.25, 2.0, 1.0, 0.5, 0.0, 3.0])
POINTS = np.random.default_rng(1).standard_normal((2, 3, DIM))


def split(flat):
    """Give the structure of flat vectors: its keys are not in sorted order."""
    matrix = flat[..., 1:].reshape(*flat.shape[:-1], 2, 2)
    return {"w": {"matrix": matrix}, "a": flat[..., 0]}


def join(lib, tree):
    scalar, matrix = lib.floats(tree["a"]), lib.floats(tree["w"]["matrix"])
    return np.concat([scalar[..., None], matrix.reshape(*scalar.shape, 4)], axis=-1)


def trees(lib, *flats):
    return [lib.tree(split(flat)) for flat in flats]


def stretch(rank, power):
    """Give I + Σ (vᵖ − 1) uuᵀ, for the first rows orthonormalised in order."""
    basis = np.linalg.qr(ROWS[:rank].T)[0]
    return np.eye(DIM) + basis * (AMOUNTS[:rank] ** power - 1) @ basis.T


def diagonal(lib):
    return Gaussian.diagonal(*trees(lib, MEAN, SCALE)), Normal.independent(MEAN, SCALE)


def low_rank(lib, rank=2, mean=MEAN):
    parts = trees(lib, mean, SCALE, ROWS[:rank])
    covariance = np.outer(SCALE, SCALE) * stretch(rank, 1)
    return Gaussian.low_rank(*parts, lib.array(AMOUNTS[:rank])), Normal(
        mean, covariance
    )


def from_precision(lib, rank=0):
    mean, precision, rows = trees(lib, MEAN, SCALE, ROWS[:rank])
    extra = (rows, lib.array(AMOUNTS[:rank])) if rank else None
    dense = np.diag(SCALE) + ROWS[:rank].T * AMOUNTS[:rank] @ ROWS[:rank]
    gaussian = Gaussian.from_precision(mean, precision, low_rank=extra)
    return gaussian, Normal(MEAN, np.linalg.inv(dense))


def from_covariance(lib):
    normal = Normal(MEAN, Normal.rotated(DIM, condition=50).covariance)
    matrix = lib.array(normal.covariance)
    return Gaussian.from_covariance(*trees(lib, MEAN), matrix), normal


CONSTRUCTORS = {
    "diagonal": diagonal,
    "no_directions": lambda lib: low_rank(lib, 0),
    "low_rank": low_rank,
    "full_rank": lambda lib: low_rank(lib, DIM),
    "diagonal_precision": from_precision,
    "low_rank_precision": lambda lib: from_precision(lib, 2),
    "precision_of_more_rows_than_dimensions": lambda lib: from_precision(lib, 7),
    "covariance": from_covariance,
}


@pytest.fixture(params=CONSTRUCTORS)
def pair(request, lib):
    """A Gaussian, and the same in dense form."""
    return CONSTRUCTORS[request.param](lib)


@pytest.mark.compiled_float32
def test_moments(lib, pair):
    gaussian, normal = pair
    assert gaussian.dim == DIM
    lib.assert_close(gaussian.mean, split(normal.mean))
    lib.assert_close(gaussian.variance, split(normal.sd**2))
    lib.assert_close(gaussian.covariance(), normal.covariance)
    lib.assert_close(gaussian.log_det, np.linalg.slogdet(normal.covariance)[1] / 2)


def test_the_factors_multiply_to_the_covariance(lib, pair):
    gaussian, normal = pair
    scale, basis = join(lib, gaussian.scale), join(lib, gaussian.directions)
    assert gaussian.rank == len(basis) <= DIM
    np.testing.assert_allclose(basis @ basis.T, np.eye(len(basis)), atol=lib.rounding)
    inner = np.eye(DIM) + basis.T * (lib.floats(gaussian.variances) - 1) @ basis
    assert_covariance_matches(np.outer(scale, scale) * inner, normal, lib.rounding)


@pytest.mark.parametrize("x", [POINTS[0, 0], POINTS], ids=["one", "many"])
def test_log_density(lib, pair, x):
    gaussian, normal = pair
    lib.assert_close(gaussian.log_density(*trees(lib, x)), normal.log_density(x))


def test_color_is_a_square_root_of_the_covariance(lib, pair):
    gaussian, normal = pair
    root = join(lib, gaussian.color(*trees(lib, np.eye(DIM)))) - normal.mean
    assert_covariance_matches(root.T @ root, normal, lib.rounding)


@pytest.mark.compiled_float32
@pytest.mark.parametrize("z", [POINTS[0, 0], POINTS], ids=["one", "many"])
def test_color_is_the_symmetric_stretch_and_whiten_undoes_it(lib, z):
    gaussian, x = low_rank(lib)[0], MEAN + SCALE * (z @ stretch(2, 0.5))
    lib.assert_close(gaussian.color(*trees(lib, z)), split(x))
    lib.assert_close(gaussian.whiten(*trees(lib, x)), split(z))


@pytest.mark.compiled_float32
def test_samples_have_the_mean_and_covariance(lib):
    gaussian, normal = low_rank(lib)
    draws = join(lib, gaussian.sample(20_000, rng=0))
    assert_near_mean(draws.mean(axis=0), normal, 0.045)
    assert_covariance_matches(np.cov(draws.T), normal, 0.07)


def test_samples_follow_the_seed(lib):
    gaussian = low_rank(lib)[0]
    first, same, other = (join(lib, gaussian.sample(3, rng=s)) for s in (1, 1, 2))
    np.testing.assert_array_equal(first, same)
    assert np.all(first != other)


def test_no_samples(lib):
    lib.assert_close(low_rank(lib)[0].sample(0, rng=0), split(np.empty((0, DIM))))


def test_preconditioning_its_own_density_gives_a_standard_normal(lib):
    gaussian = low_rank(lib)[0]
    values = gaussian.precondition(gaussian.log_density)(*trees(lib, POINTS))
    lib.assert_close(values, -(np.sum(POINTS**2, axis=-1) + DIM * LOG_2PI) / 2)


@pytest.mark.requires("differentiates")
def test_the_backend_differentiates_a_preconditioned_density(lib):
    normal = Normal.rotated(DIM, condition=50)
    gaussian = Gaussian.from_covariance(*map(lib.array, normal))
    preconditioned = gaussian.precondition(gaussian.log_density)
    _, gradients = lib.backend.value_and_grad(preconditioned, lib.array(POINTS[0]))
    lib.assert_close(gradients, -POINTS[0])


def test_operations_form_no_dense_matrix(lib):
    dim = 200_000  # Its square fits in no memory.
    ones = lib.array(np.ones(dim))
    gaussian = Gaussian.low_rank(ones, ones, ones[None, :], lib.array([4]))
    lib.assert_close(gaussian.variance, np.full(dim, 1 + 3 / dim))
    lib.assert_close(
        gaussian.color(ones), np.full(dim, 3), lib.by_precision(1e-9, 1e-2)
    )
    lib.assert_close(gaussian.log_density(ones), -dim * LOG_2PI / 2 - np.log(2))


@pytest.fixture
def stacked(lib):
    """A stack of three ranks and means, and its members in dense form."""
    members = diagonal(lib), low_rank(lib, 2, MEAN + 10), low_rank(lib, DIM, MEAN - 10)
    gaussians, normals = zip(*members, strict=True)
    return Gaussian.stack(gaussians), normals


def test_a_stack_has_its_members_moments(lib, stacked):
    stack, normals = stacked
    covariances = np.stack([normal.covariance for normal in normals])
    lib.assert_close(stack.mean, split(np.stack([normal.mean for normal in normals])))
    lib.assert_close(stack.variance, split(np.linalg.diagonal(covariances)))
    lib.assert_close(stack.covariance(), covariances)
    lib.assert_close(stack.log_det, np.linalg.slogdet(covariances)[1] / 2)


@pytest.mark.parametrize("index", [0, 1, -1])
def test_indexing_a_stack_gives_a_member(lib, stacked, index):
    stack, normals = stacked
    lib.assert_close(stack[index].mean, split(normals[index].mean))
    lib.assert_close(stack[index].covariance(), normals[index].covariance)


def test_each_member_of_a_stack_takes_its_own_rows(lib, stacked):
    stack, normals = stacked
    expected = [normal.log_density(POINTS[:, i]) for i, normal in enumerate(normals)]
    (points,) = trees(lib, POINTS)
    lib.assert_close(stack.log_density(points), np.transpose(expected))
    lib.assert_close(stack.whiten(stack.color(points)), split(POINTS))


def test_a_stack_samples_each_member(lib, stacked):
    stack, normals = stacked
    draws = join(lib, stack.sample(20_000, rng=0))
    assert draws.shape == (20_000, 3, DIM)
    for index, normal in enumerate(normals):
        assert_near_mean(draws[:, index].mean(axis=0), normal, 0.045)
        assert_covariance_matches(np.cov(draws[:, index].T), normal, 0.07)


@pytest.mark.parametrize("bad", [0.0, -1.0, np.inf, np.nan])
@pytest.mark.parametrize(
    ("make", "name"),
    [(Gaussian.diagonal, "scale"), (Gaussian.from_precision, "precision")],
)
def test_a_bad_diagonal_is_refused_by_its_leaf(lib, make, name, bad):
    with pytest.raises(ValueError, match=f"{name}.*matrix"):
        make(*trees(lib, MEAN, np.array([1, 1, bad, 1, 1])))


def test_a_variance_that_is_not_positive_is_refused(lib):
    with pytest.raises(ValueError, match="variances"):
        Gaussian.low_rank(*trees(lib, MEAN, SCALE, ROWS[:2]), lib.array([1, 0]))


def test_an_indefinite_covariance_is_refused(lib):
    with pytest.raises(ValueError, match="positive definite"):
        Gaussian.from_covariance(*trees(lib, MEAN), lib.array(2 - np.eye(DIM)))
