"""Random targets that can be sampled exactly. A seed fixes the family and the rest."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from benchmarks.common.arrays import Floats
from benchmarks.common.hierarchy import Hierarchy

EXACT_DRAWS = 20_000
MAX_DIM = 300


@dataclass(frozen=True)
class Case:
    """A density over `[..., dim]`, its gradient, and exact draws of it.

    Attributes:
        details: The random choices that matter most, in words.
        init: The start; the origin by default.
        constraint: A name in `anygauss.constraints`, then any arguments.
    """

    log_density: Callable[[Floats], Floats]
    gradient: Callable[[Floats], Floats]
    draws: Floats
    details: str
    init: Floats | None = None
    constraint: tuple[str, *tuple[Floats, ...]] = ("real",)


def _log_uniform(rng: Generator, low: float, high: float, size: int = 1) -> Floats:
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def _normals(rng: Generator, dim: int) -> Floats:
    return rng.standard_normal((EXACT_DRAWS, dim))


def _standard(z: Floats) -> Floats:
    return -0.5 * np.vecdot(z, z)


def _blend(rng: Generator, dim: int, condition: float) -> Floats:
    """Draw a matrix that correlates independent coordinates and keeps unit sds."""
    rotation = np.linalg.qr(rng.standard_normal((dim, dim))).Q
    matrix = _log_uniform(rng, 1, condition, dim)[:, None] * rotation
    return matrix / np.linalg.norm(matrix, axis=0)


def _placed(rng: Generator, case: Case, blend: Floats, scale: Floats) -> Case:
    """Blend, scale and shift a case, to a few scales from the start."""
    shift = 2 * scale * rng.standard_normal(len(scale))
    separate = np.linalg.inv(blend)

    def original(x: Floats) -> Floats:
        return (x - shift) / scale @ separate

    return replace(
        case,
        log_density=lambda x: case.log_density(original(x)),
        gradient=lambda x: case.gradient(original(x)) @ separate.T / scale,
        draws=shift + case.draws @ blend * scale,
    )


def _placed_mildly(rng: Generator, case: Case) -> Case:
    dim = case.draws.shape[1]
    blend = _blend(rng, dim, 5) if rng.random() < 0.5 else np.eye(dim)
    return _placed(rng, case, blend, _log_uniform(rng, 0.1, 10, dim))


def gaussian(rng: Generator, dim: int) -> Case:
    """Correlated, with sds from 1e-8 to 1e8 and a constant of up to 1e9."""
    low, high = np.sort(_log_uniform(rng, 1e-8, 1e8, 2))
    constant = rng.choice([-1, 0, 1]) * _log_uniform(rng, 1, 1e9)[0]
    details = f"sds {low:.0e} to {high:.0e}, constant {constant:.0e}"
    case = Case(
        lambda z: _standard(z) + constant, np.negative, _normals(rng, dim), details
    )
    return _placed(rng, case, _blend(rng, dim, 100), _log_uniform(rng, low, high, dim))


def skewed(rng: Generator, dim: int) -> Case:
    """Normals through the sinh-arcsinh transform."""
    most = rng.uniform(0.2, 1.0)
    skew = rng.uniform(-most, most, dim)

    def log_density(x: Floats) -> Floats:
        z = np.sinh(np.arcsinh(x) - skew)
        return _standard(z) + 0.5 * np.sum(np.log1p(z**2) - np.log1p(x**2), axis=-1)

    def gradient(x: Floats) -> Floats:
        angle = np.arcsinh(x) - skew
        by_angle = np.tanh(angle) - np.sinh(angle) * np.cosh(angle)
        return by_angle / np.hypot(1, x) - x / (1 + x**2)

    draws = np.sinh(np.arcsinh(_normals(rng, dim)) + skew)
    case = Case(log_density, gradient, draws, f"skew up to {most:.2f}")
    return _placed_mildly(rng, case)


def heavy_tailed(rng: Generator, dim: int) -> Case:
    """Student's t, with one mixing variable or with one for each coordinate."""
    df, shared = _log_uniform(rng, 3, 15)[0], rng.random() < 0.5

    def log_density(x: Floats) -> Floats:
        if shared:
            return -0.5 * (df + dim) * np.log1p(np.vecdot(x, x) / df)
        return -0.5 * (df + 1) * np.sum(np.log1p(x**2 / df), axis=-1)

    def gradient(x: Floats) -> Floats:
        if shared:
            return -(df + dim) * x / (df + np.vecdot(x, x)[..., None])
        return -(df + 1) * x / (df + x**2)

    mixing = rng.chisquare(df, (EXACT_DRAWS, 1 if shared else dim)) / df
    details = f"{df:.1f} degrees of freedom, {'joint' if shared else 'independent'}"
    draws = _normals(rng, dim) / np.sqrt(mixing)
    return _placed_mildly(rng, Case(log_density, gradient, draws, details))


def banana(rng: Generator, dim: int) -> Case:
    """Up to three coordinates follow the square of the first."""
    dim = max(dim, 2)
    bend, count = np.zeros(dim), rng.integers(1, min(dim, 4))
    bend[1 : count + 1] = _log_uniform(rng, 0.1, 2)

    def curve(x: Floats) -> Floats:
        return bend * (x[..., :1] ** 2 - 1)

    def gradient(x: Floats) -> Floats:
        result = curve(x) - x
        result[..., 0] -= 2 * x[..., 0] * (result @ bend)
        return result

    z = _normals(rng, dim)
    details = f"{count} bent by {bend[1]:.2f}"
    case = Case(lambda x: _standard(x - curve(x)), gradient, z + curve(z), details)
    return _placed_mildly(rng, case)


def funnel(rng: Generator, dim: int) -> Case:
    """The first coordinate sets the log scale of some of the others."""
    dim = max(dim, 2)
    slope, count = np.zeros(dim), rng.integers(1, dim)
    slope[1 : count + 1] = rng.uniform(0.2, 1.5)  # Neal's funnel has 1.5.

    def log_density(x: Floats) -> Floats:
        return _standard(x * np.exp(-slope * x[..., :1])) - slope.sum() * x[..., 0]

    def gradient(x: Floats) -> Floats:
        result = -x * np.exp(-2 * slope * x[..., :1])
        result[..., 0] -= (result * x + 1) @ slope
        return result

    z = _normals(rng, dim)
    details = f"{count} with a log scale of sd {slope[1]:.2f}"
    case = Case(log_density, gradient, z * np.exp(slope * z[:, :1]), details)
    return _placed(rng, case, np.eye(dim), _log_uniform(rng, 0.3, 3, dim))


def hierarchy(rng: Generator, dim: int) -> Case:
    """Normal groups, centred or not, whose data say little or much about each."""
    tau, centred = _log_uniform(rng, 0.1, 10)[0], bool(rng.random() < 0.5)
    model = Hierarchy.simulated(rng, max(dim - 2, 3), tau, centred)
    return Case(
        lambda x: model.log_density(np, x, *model.data),
        lambda x: model.value_and_grad(np, x, *model.data)[1],
        model.draws(rng, EXACT_DRAWS),
        f"{'centred' if centred else 'non-centred'}, τ {tau:.2f} of the noise",
    )


def _gammas(rng: Generator, dim: int) -> Case:
    shape, rate = _log_uniform(rng, 0.5, 30, dim), _log_uniform(rng, 1e-2, 1e2, dim)
    return Case(
        lambda x: np.log(x) @ (shape - 1) - x @ rate,
        lambda x: (shape - 1) / x - rate,
        rng.gamma(shape, 1 / rate, (EXACT_DRAWS, dim)),
        f"gammas, shapes from {shape.min():.2f}",
        np.ones(dim),
        ("positive",),
    )


def _betas(rng: Generator, dim: int) -> Case:
    a, b = (_log_uniform(rng, 0.5, 30, dim) for _ in range(2))
    low = rng.normal(0, 5, dim)
    high = low + _log_uniform(rng, 1e-2, 1e2, dim)
    return Case(
        lambda x: np.log(x - low) @ (a - 1) + np.log(high - x) @ (b - 1),
        lambda x: (a - 1) / (x - low) - (b - 1) / (high - x),
        low + (high - low) * rng.beta(a, b, (EXACT_DRAWS, dim)),
        f"betas, shapes from {min(*a, *b):.2f}",
        (low + high) / 2,
        ("interval", low, high),
    )


def _dirichlet(rng: Generator, dim: int) -> Case:
    shape = _log_uniform(rng, 0.5, 30, max(dim, 2))
    return Case(
        lambda x: np.log(x) @ (shape - 1),
        lambda x: (shape - 1) / x,
        rng.dirichlet(shape, EXACT_DRAWS),
        f"Dirichlet, shapes from {shape.min():.2f}",
        np.full(len(shape), 1 / len(shape)),
        ("simplex",),
    )


def _order_statistics(rng: Generator, dim: int) -> Case:
    draws = np.sort(_normals(rng, dim))
    init = np.arange(dim) / dim
    return Case(_standard, np.negative, draws, "sorted normals", init, ("ordered",))


def bounded(rng: Generator, dim: int) -> Case:
    """A positive, interval, simplex or ordered support, declared as a constraint."""
    kinds = _gammas, _betas, _dirichlet, _order_statistics
    return kinds[rng.integers(len(kinds))](rng, dim)


def mixture(rng: Generator, dim: int) -> Case:
    """Two to four Gaussians, each within four units of the start."""
    count = rng.integers(2, 5)
    weights = rng.dirichlet(np.full(count, 2.0))
    means = rng.standard_normal((count, dim))
    means *= rng.uniform(1, 4, (count, 1)) / np.linalg.norm(means, axis=1)[:, None]
    scales = rng.uniform(0.4, 1, (count, 1)) * rng.uniform(0.8, 1.25, (count, dim))
    log_heights = np.log(weights) - np.log(scales).sum(axis=1)

    def log_density(x: Floats) -> Floats:
        components = log_heights + _standard((x[..., None, :] - means) / scales)
        return np.logaddexp.reduce(components, axis=-1)

    def gradient(x: Floats) -> Floats:
        z = (x[..., None, :] - means) / scales
        shares = np.exp(log_heights + _standard(z) - log_density(x)[..., None])
        return -np.sum(shares[..., None] * z / scales, axis=-2)

    labels = rng.choice(count, EXACT_DRAWS, p=weights)
    draws = means[labels] + scales[labels] * _normals(rng, dim)
    return Case(log_density, gradient, draws, f"weights {weights.round(2)}")


FAMILIES = {
    build.__name__: build
    for build in (
        *(gaussian, skewed, heavy_tailed, banana),
        *(funnel, hierarchy, bounded, mixture),
    )
}


def family_of(seed: int) -> str:
    return list(FAMILIES)[seed % len(FAMILIES)]


def random_case(seed: int, max_dim: int = MAX_DIM) -> Case:
    # The second word keeps this stream apart from a method's with the same seed.
    rng = np.random.default_rng([seed, 1])
    dim = int(_log_uniform(rng, 1, max_dim + 1)[0])
    return FAMILIES[family_of(seed)](rng, dim)
