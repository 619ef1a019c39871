"""Learning the layers that straighten a posterior's funnels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from anygauss._backend.ops import host_ops
from anygauss._backend.protocol import Array
from anygauss._chains import flow
from anygauss._chains.flow import Layer
from anygauss._chains.hubs import (
    Edges,
    Family,
    families_of,
    find_curve,
    find_edges,
    score_errors,
)
from anygauss._chains.metric import NEARLY_NORMAL, fit_metric, misfit, nonlinearity
from anygauss._chains.regression import (
    Children,
    Fitted,
    fit_children,
    fit_curve,
    follows_hub,
)
from anygauss._distributions.factored import Factored

Gradients = Callable[[Array], Array]
"""The target's gradients at `[n, d]` rows."""

_MOST_LAYERS = 3
"""Children, their hubs, and the hubs' own."""

_LEAST_DRAWS = 16
"""A block of 8 to fit, and one to judge."""

_MOST_DRAWS = 600
"""The regressions have few unknowns, and little noise."""

_MOST_COUPLED = 1500
"""The dimension past which a dense basis would cost more than most densities."""

_GAIN = 0.07
"""In the log of the scores' error: a few times its noise on the draws held out."""

_WHITE = 2 * _GAIN
"""A `misfit` so near its least, 0, that no layer could well repay a search."""

_FAINT = 3.0
"""The t statistic at which a known hub gains a child. A false one does little harm."""

_FEW_DIMENSIONS = 100
"""Up to here, a basis for all the coordinates is cheap enough to try on a guess."""

_MOST_COUPLED_HUBS = 4
"""Two Gaussian processes, each with an amplitude and a length scale."""

_HUB_STEP = 0.05
"""In sds: so short that the change it makes is a derivative."""

_COUPLED_ERROR = 0.05
"""With a smaller error, the children are independent enough given their hubs."""


class _Group(NamedTuple):
    """A family's conditionals.

    Attributes:
        unit: Takes the fitted values to the coordinates: their sds `[k]`, or a basis.
    """

    children: Array
    hubs: Array
    parents: Array
    unit: Array
    fitted: Fitted


def learn_layers(
    draws: Array, scores: Array, gradients: Gradients, earlier: tuple[Layer, ...]
) -> tuple[tuple[Layer, ...], Array, Array]:
    """Add layers for as long as they whiten draws that they were not fitted to.

    The `earlier` layers stay if the new ones do no better.

    Returns:
        The layers, and the `[n, d]` draws and scores taken back through them.
    """
    ops, layers = host_ops(), tuple[Layer, ...]()
    if len(draws) < _LEAST_DRAWS or nonlinearity(draws, scores) < NEARLY_NORMAL**2:
        return layers, draws, scores
    chosen = np.unique(np.linspace(0, len(draws) - 1, _MOST_DRAWS).astype(int))
    held_out = np.arange(len(chosen)) // 8 % 4 == 0  # Neighbours may be copies.
    fitting, judging = chosen[~held_out], chosen[held_out]

    def judge(draws: Array, scores: Array) -> tuple[float, Any]:
        if not np.isfinite(np.vdot(draws, draws) + np.vdot(scores, scores)):
            return np.inf, None
        gaussian = fit_metric(draws[fitting], scores[fitting], most=200)
        return misfit(gaussian, draws[judging], scores[judging]), gaussian

    def pulled_gradients(y: Array) -> Array:
        theta, _, tape = flow.push_layers(ops, layers, y)
        return flow.pull_layers(ops, layers, tape, gradients(theta))

    kept = flow.invert_layers(ops, earlier, draws, scores)
    to_beat = judge(*kept)[0] if earlier else np.inf
    if to_beat < _WHITE:
        return earlier, *kept
    before, gaussian = judge(draws, scores)
    while len(layers) < _MOST_LAYERS and before > _WHITE:
        edges, best = find_edges(draws[chosen], scores[chosen], gaussian), None
        # Each layer, and each richer form of it, must repay the time that it adds to a step.
        options = []
        # Draws that are all alike determine nothing.
        with suppress(np.linalg.LinAlgError):
            options = _candidates(
                draws[fitting],
                scores[fitting],
                edges,
                gaussian,
                # If independent children did best once, what is left is not coupled.
                None if layers and layers[0].basis is None else pulled_gradients,
            )
        for layer in options:
            pulled = flow.invert_layers(ops, (layer,), draws, scores)
            after, fitted = judge(*pulled)
            if after < before - _GAIN:
                before, best = after, (layer, pulled, fitted)
        if best is None:
            break
        layer, (draws, scores), gaussian = best
        layers = (layer, *layers)
    return (earlier, *kept) if to_beat < before + _GAIN / 2 else (layers, draws, scores)


def _candidates(
    draws: Array,
    scores: Array,
    edges: Edges,
    gaussian: Factored,
    gradients: Gradients | None,
) -> list[Layer]:
    """Make layers, plainest first: for one hub each, several, and coupled or curved children."""
    groups = _by_main_hubs(draws, scores, edges)
    layers, dim = [_assemble(draws, groups)], draws.shape[1]
    counts = Counter(hub for hubs in edges.values() for hub, _ in hubs)
    if len(counts) > len(groups) or any(len(hubs) > 1 for hubs in edges.values()):
        pooled = [_independent(draws, scores, family) for family in families_of(edges)]
        layers.append(_assemble(draws, pooled))

    poor = [g for g in groups if np.median(g.fitted.error) > _COUPLED_ERROR]
    hidden = not groups and 1 < dim <= _FEW_DIMENSIONS
    if gradients and (hidden or (poor and dim <= _MOST_COUPLED)):
        # Coupling hides hubs and children alike, so the Gaussian's errors name more hubs.
        errors = score_errors(draws, scores, gaussian)
        odd = [j for j in np.argsort(-errors) if errors[j] > 3 * np.median(errors)]
        many = [hub for hub, count in counts.most_common() if count > 2]
        likeliest = dict.fromkeys([*many, *(odd or [np.argmax(errors)])])
        hubs = list(likeliest)[: min(_MOST_COUPLED_HUBS, (dim + 2) // 4)]
        sound = [g for g in groups if not any(g is other for other in poor)]
        block = set(range(dim))
        if dim > _FEW_DIMENSIONS and sum(len(g.children) for g in poor) < dim / 4:
            block = {j for g in poor for j in (*g.children, *g.parents)}
        block -= {
            *hubs,
            *(j for g in sound for j in (*g.children, *g.parents, g.hubs[0, 0])),
        }
        if block:
            coupled = _coupled(draws, scores, np.array(sorted(block)), hubs, gradients)
            layers.append(_assemble(draws, [coupled, *sound]))
    if curve := find_curve(draws, scores, gaussian):
        layers.append(_assemble(draws, [_curved(draws, scores, curve)]))
    return [layer for layer in layers if layer is not None]


def _by_main_hubs(draws: Array, scores: Array, edges: Edges) -> list[_Group]:
    """Fit each hub that has many children, and give it those that were too faint to find."""
    first_only = {child: hubs[:1] for child, hubs in edges.items()}
    families = [f for f in families_of(first_only) if len(np.unique(f.hubs)) == 1]
    families.sort(key=lambda family: -len(family.children))
    x = (draws - draws.mean(axis=0)) / np.maximum(draws.std(axis=0), 1e-150)
    claimed, groups = np.zeros(draws.shape[1], bool), list[_Group]()
    for family in families:
        hub, sign = family.hubs[0, 0], np.sign(np.median(family.slopes))
        if claimed[hub]:  # It is a child itself, so any children of its own must wait.
            continue
        few = Family(*(field[:: len(field) // 16 + 1] for field in family))
        parents = _independent(draws, scores, few).parents
        faint = sign * follows_hub(x, scores, x[:, hub], x[:, parents]) > _FAINT
        faint[np.concatenate([f.children for f in families])] = False
        faint[family.children] = True
        faint[[hub, *parents, *(g.hubs[0, 0] for g in groups)]] = False
        (children,) = np.nonzero(faint & ~claimed)
        if len(children):
            signs = np.full(len(claimed), sign)
            signs[family.children] = np.sign(family.slopes[:, 0])
            slopes = signs[children, None]
            whole = Family(children, np.full(slopes.shape, hub), slopes)
            groups.append(_independent(draws, scores, whole, parents))
            claimed[children] = True
    return groups


def _children_of(
    draws: Array, scores: Array, family: Family
) -> tuple[Children, Array, Array]:
    """Give a family's data; and all the coordinates, standardised, with their sds."""
    sd = np.maximum(draws.std(axis=0), 1e-150)
    centred, own = draws - draws.mean(axis=0), family.children
    hubs = np.moveaxis(centred[:, family.hubs], 0, 1) * (family.slopes != 0)[:, None, :]
    x = centred / sd
    return Children(x[:, own].T, (scores[:, own] * sd[own]).T, hubs), x, sd


def _independent(
    draws: Array, scores: Array, family: Family, known: Array = ()
) -> _Group:
    children, x, sd = _children_of(draws, scores, family)
    # Scales that act on one child multiply, so their powers are alike if they are near.
    ratios = family.slopes / np.maximum(
        np.abs(family.slopes).max(axis=1, keepdims=True), 1e-300
    )
    slopes = np.where(np.abs(ratios) > 0.5, np.sign(ratios), ratios)
    fitted, parents = fit_children(children, slopes, x, family.children, known)
    # One whose precision hardly follows its hub is better left to the linear map.
    follows = fitted.b > 0.03 * (fitted.a + fitted.b)
    fitted = fitted._replace(error=np.where(follows, fitted.error, np.inf))
    return _Group(
        family.children,
        family.hubs,
        np.array(parents, int),
        sd[family.children],
        fitted,
    )


def _curved(draws: Array, scores: Array, family: Family) -> _Group:
    children, x, sd = _children_of(draws, scores, family)
    fitted = fit_curve(children, x[:, family.hubs[0, 0]])
    return _Group(
        family.children, family.hubs, family.hubs[0], sd[family.children], fitted
    )


def _coupled(
    draws: Array, scores: Array, block: Array, hubs: list[int], gradients: Gradients
) -> _Group:
    """Fit a block along the directions that are independent at every value of its hubs.

    In a random walk, a spline or a Gaussian process the precision is a matrix, A + u²B.
    The generalised eigenvectors of two values of it make all of them diagonal.
    """
    mean, sd = draws.mean(axis=0), np.maximum(draws.std(axis=0), 1e-150)
    steps = 0.3 / np.maximum(scores[:, block].std(axis=0), 1 / sd[block])

    def precision(hub: int | None) -> Array:
        points = np.tile(mean, (len(block) + 1, 1))
        if hub is not None:
            points[:, hub] += _HUB_STEP * sd[hub]
        points[np.arange(len(block)), block] += steps
        found = gradients(points)[:, block]
        matrix = np.nan_to_num((found[-1] - found[:-1]) * steps)
        return (matrix + matrix.T) / 2

    central = precision(None)
    values, vectors = np.linalg.eigh(central)
    root = vectors / np.sqrt(np.maximum(np.abs(values), 1e-12))
    changes = np.array([root.T @ (precision(hub) - central) @ root for hub in hubs])
    # Squares keep the hubs' effects from cancelling, and unequal weights from tying.
    weights = 0.8 ** np.arange(len(hubs))[:, None, None]
    _, turn = np.linalg.eigh(np.sum(weights * changes @ changes, axis=0))
    slopes = np.sum(turn * (changes @ turn), axis=-2).T / (_HUB_STEP * sd[hubs])
    basis, centred = (root @ turn).T * steps, draws - mean
    x = np.linalg.solve(basis.T, centred[:, block].T)
    spread = np.maximum(x.std(axis=1, keepdims=True), 1e-150)
    basis = basis * spread

    each = np.broadcast_to(centred[:, hubs], (len(block), len(draws), len(hubs)))
    outside = np.setdiff1d(np.arange(len(mean)), block)
    children = Children(x / spread, basis @ scores[:, block].T, each)
    fitted, parents = fit_children(
        children, slopes, (centred / sd)[:, outside], np.full(len(block), -1)
    )
    return _Group(
        block, np.tile(hubs, (len(block), 1)), outside[parents], basis, fitted
    )


def _assemble(draws: Array, groups: list[_Group]) -> Layer | None:
    """Put groups into one layer. What it reads, it must leave alone."""
    dim, mean, sd = draws.shape[1], draws.mean(axis=0), draws.std(axis=0)
    coupled = [g.children for g in groups if g.unit.ndim == 2]
    turned = np.concatenate([np.zeros(0, int), *coupled])
    groups = [
        g for g in groups if not np.isin([*g.parents, *g.hubs.ravel()], turned).any()
    ]
    groups = [
        g for g in groups if g.unit.ndim == 2 or not np.isin(g.children, turned).all()
    ]
    if not groups:
        return None
    inputs = np.unique(
        np.concatenate([[*g.hubs.ravel(), *g.parents] for g in groups])
    ).astype(int)
    weights, bias = np.zeros((len(inputs), 4, dim)), np.zeros((4, dim))
    a, b, offset = np.ones(dim), np.zeros(dim), np.zeros(dim)
    basis = np.eye(dim) if any(g.unit.ndim == 2 for g in groups) else None
    for children, hubs, parents, unit, fitted in groups:
        useful = fitted.error < 2
        if unit.ndim == 2 and basis is not None:
            basis[np.ix_(children, children)], offset[children] = unit, mean[children]
            unit = np.ones(len(children))
        else:
            useful &= ~np.isin(children, [*inputs, *turned])
        own, unit = children[useful], unit[useful]
        # In a child's own units the precision is λ/sd², and the numerator n/sd.
        a[own], b[own] = fitted.a[useful] / unit**2, fitted.b[useful] / unit**2
        numerators = fitted.numerators[useful].T / unit
        offset[own], bias[1:, own] = mean[own], numerators[0]
        for parent, coefficients in zip(parents, numerators[1:], strict=True):
            weights[np.searchsorted(inputs, parent)][1:, own] = (
                coefficients / sd[parent]
            )
        places = np.searchsorted(inputs, hubs[useful]), 0, own[:, None]
        np.add.at(weights, places, fitted.powers[useful] / 2)
    if not weights.any():
        return None
    picks = (np.arange(dim)[:, None] == inputs).astype(float)
    log_det = np.asarray(0.0 if basis is None else np.linalg.slogdet(basis).logabsdet)
    return Layer(
        picks,
        mean[inputs],
        weights.reshape(len(inputs), -1),
        bias.ravel(),
        a,
        b,
        basis,
        offset,
        log_det,
    )
