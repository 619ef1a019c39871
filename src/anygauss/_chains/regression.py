"""Fitting a layer's conditional normals, by regressing each child's score.

For a conditional precision a + b u² and the mean of `flow`, the score of x is

    −(a + b u²) x + n₀ + n₁u + n₂u²,

which is linear in all that is unknown, once u is given. The n are linear in the child's
parents: the coordinates that locate it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from anygauss._backend.protocol import Array
from anygauss._chains.flow import LARGEST_LOG

_MOST_PARENTS = 6
_TRIAL_CHILDREN = 16
"""So many children choose the form and the parents for all."""

_EXACT = 1e-3
"""An error that no richer form need improve on."""

_ELEMENTS_AT_ONCE = 2**21
_WORTHWHILE = 0.85
"""The share of the error that a richer form must come under. Chance gives far less."""


class Children(NamedTuple):
    """What k children are fitted to, over n draws.

    Attributes:
        values, scores: In units of their sds, `[k, n]`.
        hubs: Each one's hubs, centred, `[k, n, h]`.
    """

    values: Array
    scores: Array
    hubs: Array

    def take(self, indices: Array) -> Children:
        """Keep some of them."""
        return Children(*(field[indices] for field in self))


class Fitted(NamedTuple):
    """The children's conditionals.

    Attributes:
        powers: Of the hubs' exponentials in u², `[k, h]`.
        numerators: The coefficients of 1 and of the parents in each n, `[k, 3, 1 + p]`.
        error: The mean square of the whitened score's residual; 1 explains nothing.
    """

    powers: Array
    a: Array
    b: Array
    numerators: Array
    error: Array


def fit_children(
    children: Children, slopes: Array, others: Array, own: Array
) -> tuple[Fitted, list[int]]:
    """Choose the form and the parents, and fit. Also gives the parents.

    Args:
        slopes: How each child's log precision follows its hubs, up to a factor.
        others: The standardised coordinates that may be parents, `[n, m]`.
        own: The column of `others` that each child is, or -1.
    """
    trial = np.unique(np.linspace(0, len(slopes) - 1, _TRIAL_CHILDREN).astype(int))
    few, parents = children.take(trial), list[int]()
    ratios = slopes / np.maximum(np.abs(slopes).max(axis=1, keepdims=True), 1e-300)
    form = _choose_form(few, ratios[trial], others[:, parents])
    while (
        len(parents) < min(_MOST_PARENTS, others.shape[1] - 1) and form.error > _EXACT
    ):
        richer = [
            *parents,
            _likeliest_parent(form.residuals, others, own[trial], parents),
        ]
        new = _choose_form(few, ratios[trial], others[:, richer])
        # A parent cannot itself be straightened, so a child must gain much to become one.
        if not new.error < (0.5 if richer[-1] in own else _WORTHWHILE) * form.error:
            break
        parents, form = richer, new
    power, crossed = form.power, form.crossed

    size = max(_ELEMENTS_AT_ONCE // (len(others) * (5 + 3 * len(parents))), 1)
    chunks = np.array_split(np.arange(len(slopes)), -(-len(slopes) // size))
    parts = [
        _with_free_powers(
            children.take(c), power * ratios[c], others[:, parents], crossed
        )
        for c in chunks
    ]
    return Fitted(*map(np.concatenate, zip(*parts, strict=True))), parents


class _Form(NamedTuple):
    """A power for all the children, whether n₁ is used, and how well that fits."""

    error: float
    power: float
    crossed: bool
    residuals: Array


def _choose_form(children: Children, ratios: Array, parents: Array) -> _Form:
    """Try the powers of an sd and of a variance; then any other, as a hub in other units has."""

    def attempt(power: float, crossed: bool) -> _Form:
        fitted, residuals = _regress(children, power * ratios, parents, crossed)
        error = float(np.exp(np.mean(np.log(fitted.error + _EXACT / 10))))
        return _Form(error, power, crossed, residuals)

    def better(plain: _Form, richer: _Form, factor: float) -> _Form:
        return richer if richer.error < factor * plain.error else plain

    best = better(attempt(2.0, False), attempt(1.0, False), 1.0)
    if best.error < _EXACT:
        return best
    best = better(
        best, better(attempt(2.0, True), attempt(1.0, True), 1.0), _WORTHWHILE
    )
    free = best.power
    for _ in range(4):
        if best.error < _EXACT:
            break
        fitted, _ = _regress(children, free * ratios, parents, best.crossed)
        steps = np.sum(
            _power_step(children, fitted, parents, best.crossed) * ratios, axis=1
        )
        change = float(np.median(steps / np.maximum(np.sum(ratios**2, axis=1), 1e-300)))
        free += change
        if abs(change) < 0.02 * abs(free):
            break
    return better(best, attempt(free, best.crossed), 1 / 3)


def fit_curve(children: Children, hub: Array) -> Fitted:
    """Fit children whose means curve with one standardised hub, `[n]`, which is their parent.

    With so small a power, the products of 1, u and u² with 1 and the hub span its
    low polynomials.
    """
    power = 0.3 / children.hubs.std(axis=1)
    return _regress(children, power, hub[:, None], True)[0]


def follows_hub(values: Array, scores: Array, hub: Array, parents: Array) -> Array:
    """Give the t statistic of a hub's effect on the precision of each of `[n, k]` coordinates.

    The regression is linear in the hub, and the parents are partialled out.
    """
    located = np.column_stack([np.ones(len(hub)), parents])
    basis = np.linalg.qr(np.column_stack([located, located * hub[:, None]])).Q
    x, product, g = (
        a - basis @ (basis.T @ a) for a in (values, values * hub[:, None], scores)
    )
    squares = np.maximum(np.sum(x * x, axis=0), 1e-300)
    product, g = (a - x * (np.sum(x * a, axis=0) / squares) for a in (product, g))
    # The noise is far greater in a funnel's neck, so the terms are capped.
    terms = np.tanh(
        -product * g / np.maximum(3 * np.median(np.abs(product * g), axis=0), 1e-300)
    )
    return terms.sum(axis=0) / np.maximum(terms.std(axis=0) * np.sqrt(len(hub)), 1e-300)


def _likeliest_parent(
    residuals: Array, others: Array, own: Array, taken: list[int]
) -> int:
    """Give the coordinate that goes best with the residuals of all the children."""
    weighted = residuals / np.maximum(
        np.linalg.norm(residuals, axis=1, keepdims=True), 1e-300
    )
    squares = (weighted @ others) ** 2
    squares[own >= 0, own[own >= 0]] = 0
    squares[:, taken] = -1
    return int(np.argmax(np.median(squares, axis=0)))


def _with_free_powers(
    children: Children, powers: Array, parents: Array, crossed: bool
) -> Fitted:
    """Fit; and where a child has several hubs, let Gauss and Newton move their powers."""
    best, _ = _regress(children, powers, parents, crossed)
    if powers.shape[1] == 1:
        return best
    first = best
    for _ in range(3):
        trial, _ = _regress(
            children,
            best.powers + _power_step(children, best, parents, crossed),
            parents,
            crossed,
        )
        best = _where(trial.error < best.error, trial, best)
    return _where(best.error < _WORTHWHILE**2 * first.error, best, first)


def _where(mask: Array, chosen: Fitted, other: Fitted) -> Fitted:
    return Fitted(
        *(np.where(mask, x.T, y.T).T for x, y in zip(chosen, other, strict=True))
    )


def _design(
    children: Children, powers: Array, parents: Array, crossed: bool
) -> tuple[Array, Array]:
    """Give u `[k, n]`, and the regressors `[k, n, 2 + 3(1 + p)]`."""
    u = np.exp(np.clip(np.matvec(children.hubs, powers) / 2, -LARGEST_LOG, LARGEST_LOG))
    located = np.column_stack([np.ones(len(parents)), parents])
    x, each = children.values[..., None], u[..., None]
    squared = each * each
    terms = [-x, -x * squared, np.broadcast_to(located, (*u.shape, located.shape[1]))]
    return u, np.concatenate(
        [*terms, located * (each * crossed), located * squared], axis=-1
    )


def _normal_equations(
    design: Array, scores: Array, precision: Array
) -> tuple[Array, Array]:
    """Weigh each draw by its conditional variance, as the Fisher divergence does."""
    weighted = (design / precision[..., None]).mT
    gram = weighted @ design
    diagonal = np.einsum("kii->ki", gram)
    diagonal += 1e-9 * diagonal + 1e-12
    return gram, weighted @ scores[..., None]


def _regress(
    children: Children, powers: Array, parents: Array, crossed: bool
) -> tuple[Fitted, Array]:
    """Fit with u given. Also gives the whitened residuals."""
    u, design = _design(children, powers, parents, crossed)
    precision = 1 + u * u
    for _ in range(2):
        gram, moments = _normal_equations(design, children.scores, precision)
        solution = np.linalg.solve(gram, moments)[..., 0]
        # Neither part of a precision is negative: hold such a one at 0, and solve again.
        for part in range(2):
            gram[solution[:, part] < 0, part, part] *= 1e12
        solution = np.linalg.solve(gram, moments)[..., 0]
        b = np.maximum(solution[:, 1], 0)
        a = np.maximum(solution[:, 0], 1e-8 * b + 1e-8)
        precision = a[:, None] + b[:, None] * u * u
    residuals = (children.scores - np.matvec(design, solution)) / np.sqrt(precision)
    error = np.nan_to_num(np.mean(residuals**2, axis=1), nan=np.inf)
    return Fitted(
        powers, a, b, solution[:, 2:].reshape(len(a), 3, -1), error
    ), residuals


def _power_step(
    children: Children, fitted: Fitted, parents: Array, crossed: bool
) -> Array:
    """Regress again, with the score's derivatives in the powers as further regressors."""
    u, design = _design(children, fitted.powers, parents, crossed)
    width = fitted.numerators.shape[-1]
    by_u = np.matvec(design[..., 2 + width : 2 + 2 * width], fitted.numerators[:, 1])
    by_square = np.matvec(design[..., 2 + 2 * width :], fitted.numerators[:, 2])
    slope = by_u / 2 + by_square + fitted.b[:, None] * design[..., 1]
    wider = np.concatenate([design, slope[..., None] * children.hubs], axis=-1)
    precision = fitted.a[:, None] + fitted.b[:, None] * u * u
    step = np.linalg.solve(*_normal_equations(wider, children.scores, precision))[
        :, design.shape[-1] :, 0
    ]
    # Over an sd of a hub, the linearisation holds for about a nat.
    reach = 1 / np.maximum(children.hubs.std(axis=1), 1e-300)
    return np.clip(np.nan_to_num(step), -reach, reach)
