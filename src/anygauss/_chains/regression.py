"""Fitting a layer's conditional normals, by regressing each child's score.

For a conditional precision a + b u² and the mean of `flow`, the score of x is

    −(a + b u²) x + n₀ + n₁u + n₂u²,

which is linear in all that is unknown, once u is given. The n are linear in the child's
parents: the coordinates that locate it.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from anygauss._backend.protocol import Array
from anygauss._chains.flow import LARGEST_LOG

_MOST_PARENTS = 6
_TRIAL_CHILDREN = 16
"""So many children choose the form and the parents for all."""

_EXACT = 1e-3
"""An error that no richer form need improve on."""

_ELEMENTS_AT_ONCE = 2**17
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
    children: Children,
    slopes: Array,
    others: Array,
    own: Array,
    known: Sequence[int] = (),
) -> tuple[Fitted, list[int]]:
    """Choose the form and the parents, and fit. Also gives the parents.

    Args:
        slopes: How each child's log precision follows its hubs, up to a factor.
        others: The standardised coordinates that may be parents, `[n, m]`.
        own: The column of `others` that each child is, or -1.
        known: Columns that are known to be parents.
    """
    trial = np.unique(np.linspace(0, len(slopes) - 1, _TRIAL_CHILDREN).astype(int))
    few, parents = children.take(trial), list(known)
    ratios = slopes / np.maximum(np.abs(slopes).max(axis=1, keepdims=True), 1e-300)
    form = _choose_form(few, ratios[trial], others[:, parents])
    while (
        len(parents) < min(_MOST_PARENTS, others.shape[1] - 1) and form.error > _EXACT
    ):
        richer = [
            *parents,
            _likeliest_parent(form.residuals, others, own[trial], parents),
        ]
        # A parent cannot itself be straightened, so a child must gain much to become one.
        share = 0.5 if richer[-1] in own else _WORTHWHILE
        inputs = few, ratios[trial], others[:, richer]
        # A true parent shows half of that gain before the power is chosen again.
        if not _attempt(*inputs, form.power, True).error < share**0.5 * form.error:
            break
        new = _choose_form(*inputs)
        if not new.error < share * form.error:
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
    fitted: Fitted


def _attempt(
    children: Children, ratios: Array, parents: Array, power: float, crossed: bool
) -> _Form:
    fitted, residuals = _regress(children, power * ratios, parents, crossed)
    error = float(np.exp(np.mean(np.log(fitted.error + _EXACT / 10))))
    return _Form(error, power, crossed, residuals, fitted)


def _choose_form(children: Children, ratios: Array, parents: Array) -> _Form:
    """Try the powers of an sd and of a variance; then any other, as a hub in other units has."""
    attempt = partial(_attempt, children, ratios, parents)

    def better(plain: _Form, richer: _Form, factor: float) -> _Form:
        return richer if richer.error < factor * plain.error else plain

    best = better(attempt(2.0, False), attempt(1.0, False), 1.0)
    if best.error < _EXACT:
        return best
    best = better(
        best, better(attempt(2.0, True), attempt(1.0, True), 1.0), _WORTHWHILE
    )
    free = best
    for _ in range(4):
        if free.error < _EXACT:
            break
        steps = _power_step(children, free.fitted, parents, best.crossed) * ratios
        sizes = np.maximum(np.sum(ratios**2, axis=1), 1e-300)
        change = float(np.median(np.sum(steps, axis=1) / sizes))
        if abs(change) < 0.02 * abs(free.power):
            break
        last, free = free, attempt(free.power + change, best.crossed)
        if not free.error < _WORTHWHILE**0.5 * last.error:
            break
    return better(best, free, 1 / 3)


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
    """Give u² `[k, n]`, and the regressors `[k, 2 + 3(1 + p), n]`."""
    log_u = np.sum(children.hubs * powers[:, None, :], axis=-1) / 2
    u = np.exp(np.clip(log_u, -LARGEST_LOG, LARGEST_LOG))
    located = np.vstack([np.ones(len(parents)), parents.T])
    squared, width = u * u, len(located)
    design = np.empty((len(u), 2 + 3 * width, u.shape[1]))
    design[:, 0], design[:, 1] = -children.values, -children.values * squared
    design[:, 2 : 2 + width] = located
    design[:, 2 + width : 2 + 2 * width] = located * u[:, None] if crossed else 0
    design[:, 2 + 2 * width :] = located * squared[:, None]
    return squared, design


def _normal_equations(
    design: Array, scores: Array, precision: Array
) -> tuple[Array, Array]:
    """Weigh each draw by its conditional variance, as the Fisher divergence does."""
    weighted = design * (1 / precision)[:, None, :]
    gram = weighted @ design.mT
    diagonal = np.einsum("kii->ki", gram)
    diagonal += 1e-9 * diagonal + 1e-12
    return gram, weighted @ scores[..., None]


def _combine(coefficients: Array, regressors: Array) -> Array:
    """Take `[k, c]` and `[k, c, n]` to `[k, n]`."""
    return (coefficients[:, None, :] @ regressors)[:, 0]


def _regress(
    children: Children, powers: Array, parents: Array, crossed: bool
) -> tuple[Fitted, Array]:
    """Fit with u given. Also gives the whitened residuals."""
    squared, design = _design(children, powers, parents, crossed)
    precision = 1 + squared
    for _ in range(2):
        gram, moments = _normal_equations(design, children.scores, precision)
        solution = np.linalg.solve(gram, moments)[..., 0]
        # Neither part of a precision is negative: hold such a one at 0, and solve again.
        child, part = np.nonzero(solution[:, :2] < 0)
        if len(child):
            gram[child, part, part] *= 1e12
            solution = np.linalg.solve(gram, moments)[..., 0]
        b = np.maximum(solution[:, 1], 0)
        a = np.maximum(solution[:, 0], 1e-8 * b + 1e-8)
        precision = a[:, None] + b[:, None] * squared
    residuals = (children.scores - _combine(solution, design)) / np.sqrt(precision)
    error = np.vecdot(residuals, residuals) / residuals.shape[1]
    numerators = solution[:, 2:].reshape(len(a), 3, -1)
    return Fitted(powers, a, b, numerators, np.fmin(error, np.inf)), residuals


def _power_step(
    children: Children, fitted: Fitted, parents: Array, crossed: bool
) -> Array:
    """Regress again, with the score's derivatives in the powers as further regressors."""
    squared, design = _design(children, fitted.powers, parents, crossed)
    width = fitted.numerators.shape[-1]
    by_u = _combine(fitted.numerators[:, 1], design[:, 2 + width : 2 + 2 * width])
    by_square = _combine(fitted.numerators[:, 2], design[:, 2 + 2 * width :])
    slope = by_u / 2 + by_square + fitted.b[:, None] * design[:, 1]
    wider = np.concatenate([design, slope[:, None, :] * children.hubs.mT], axis=1)
    precision = fitted.a[:, None] + fitted.b[:, None] * squared
    solution = np.linalg.solve(*_normal_equations(wider, children.scores, precision))
    step = solution[:, design.shape[1] :, 0]
    # Over an sd of a hub, the linearisation holds for about a nat.
    reach = 1 / np.maximum(children.hubs.std(axis=1), 1e-300)
    return np.clip(np.nan_to_num(step), -reach, reach)
