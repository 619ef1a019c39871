"""Finding the coordinates (hubs) that set the scale of others (their children).

A child's score is its distance from its conditional mean, times its conditional
precision. So where the precision follows a hub, the score is larger than a Gaussian
predicts at one end of the hub, and smaller at the other.
"""

from __future__ import annotations

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from anygauss._backend.protocol import Array
from anygauss._distributions import factored
from anygauss._distributions.factored import Factored
from anygauss._tuning import EDGE_Z

MOST_HUBS_EACH = 3
"""For a child: enough for a global scale, a local one and a length scale."""

_MOST_PAIRS = 2**19
"""Of hubs and coordinates, since a layer holds a number for each."""


class Family(NamedTuple):
    """Children `[k]` whose first hub is the same, or who have hubs of their own.

    Attributes:
        hubs: Each child's, `[k, h]`, strongest first.
        slopes: How its log precision follows each, up to a factor; 0 for an unused place.
    """

    children: Array
    hubs: Array
    slopes: Array


Edges = dict[int, list[tuple[int, float]]]
"""Each child's hubs, in the order found, with its slopes in them."""


def score_errors(draws: Array, scores: Array, gaussian: Factored) -> Array:
    """Give the variance of the Gaussian's error in each whitened score.

    A hub's score holds its children's squares, so its error is among the largest.
    """
    return np.var(
        factored.whiten_gradient(gaussian, scores) + factored.whiten(gaussian, draws),
        axis=0,
    )


def find_edges(draws: Array, scores: Array, gaussian: Factored) -> Edges:
    """Read the hierarchies off `[n, d]` draws and scores, given the Gaussian that fits them."""
    rows, dim = draws.shape
    z = factored.whiten(gaussian, draws)
    predicted = factored.stretch(gaussian, z, -0.5) / gaussian.scale
    # A bounded stand-in for the log of their ratio, which is quiet where both are small.
    total = scores**2 + predicted**2
    excess = (scores**2 - predicted**2) / (
        total + 0.1 * np.median(total, axis=0) + 1e-300
    )
    sd = np.maximum(draws.std(axis=0), 1e-300)
    x, excess = (draws - draws.mean(axis=0)) / sd, excess - excess.mean(axis=0)
    excess -= x * np.mean(excess * x, axis=0)  # Skew is not a hub.
    # Nor is a pattern in errors that are tiny.
    excess /= np.maximum(excess.std(axis=0), 0.2)

    candidates = np.argsort(-score_errors(draws, scores, gaussian))[
        : max(_MOST_PAIRS // dim, 8)
    ]
    x = x[:, candidates]
    links, among = x.T @ excess / rows, x.T @ x / rows
    is_child, is_hub = np.zeros(dim, bool), np.zeros(dim, bool)
    edges: Edges = {}
    # Correlated draws make chance links stronger. Most pairs have no link, so their median
    # shows by how much: that of a squared normal is 0.455.
    inflation = (
        np.maximum(np.median(links**2, axis=0) * rows / 0.455, 1) if dim > 8 else 1.0
    )
    for _ in range(len(candidates)):
        left = np.maximum(np.diagonal(among), 0.05)
        strength = links**2 * (rows / left[:, None]) / inflation
        strength[np.arange(len(candidates)), candidates] = 0
        strength[:, is_hub] = 0
        # Many weak children count as well as one strong one.
        weak = strength > 3.0**2
        many = weak.sum(axis=1) > 3 + 0.02 * dim
        found = (strength > EDGE_Z**2) | (weak & many[:, None])
        totals = np.where(
            is_child[candidates] | is_hub[candidates],
            0,
            np.sum(strength * found, axis=1),
        )
        if totals[best := int(np.argmax(totals))] == 0:
            break
        hub = int(candidates[best])
        for child in np.flatnonzero(found[best]).tolist():
            edges.setdefault(child, []).append(
                (hub, links[best, child] / left[best] / sd[hub])
            )
        is_hub[hub], is_child[found[best]] = True, True
        # Whatever goes with this hub must now explain something that it does not.
        along = among[:, best : best + 1] / left[best]
        links, among = links - along * links[best], among - along * among[best]

    _add_shared_hub(edges, candidates, links * ~is_child[candidates, None], rows)
    return edges


def _add_shared_hub(edges: Edges, candidates: Array, links: Array, rows: int) -> None:
    """Find a scale that children with one each also share, too faint to show in any of them."""
    sizes = Counter(hubs[0][0] for hubs in edges.values())
    lonely = [child for child, hubs in edges.items() if sizes[hubs[0][0]] <= 2]
    if len(lonely) <= 2:
        return
    slopes = np.array([edges[child][0][1] for child in lonely])
    pooled = links[:, lonely] @ np.sign(slopes) * math.sqrt(rows / len(lonely))
    best = int(np.argmax(np.abs(pooled)))
    if abs(pooled[best]) > EDGE_Z:
        shared = int(candidates[best])
        for child, slope in zip(lonely, np.sign(pooled[best]) * slopes, strict=True):
            if all(hub != shared for hub, _ in edges[child]):
                edges[child].append((shared, slope))


def find_curve(draws: Array, scores: Array, gaussian: Factored) -> Family | None:
    """Find the coordinate whose square best explains others' scores, as in a banana."""
    rows = len(draws)
    candidates = np.argsort(-score_errors(draws, scores, gaussian))[:16]
    x = draws[:, candidates] - draws[:, candidates].mean(axis=0)
    predicted = (
        factored.stretch(gaussian, factored.whiten(gaussian, draws), -0.5)
        / gaussian.scale
    )
    # The part of the square that is not linear, against the part of the score that is not.
    squares = x * x - np.mean(x * x, axis=0)
    squares -= x * (np.sum(squares * x, axis=0) / np.sum(x * x, axis=0))
    errors = scores + predicted - np.mean(scores + predicted, axis=0)
    sizes = np.maximum(errors.std(axis=0), 0.1 * scores.std(axis=0))
    explained = (
        np.nan_to_num((squares / squares.std(axis=0)).T @ (errors / sizes) / rows) ** 2
    )
    explained[np.arange(len(candidates)), candidates] = 0
    explained[explained < 0.25] = 0
    best = int(np.argmax(explained.sum(axis=1)))
    (children,) = np.nonzero(explained[best])
    hubs = np.full((len(children), 1), candidates[best])
    return Family(children, hubs, np.ones(hubs.shape)) if len(children) else None


def families_of(edges: Edges) -> list[Family]:
    """Group children by their first hub. Those of the smallest groups are pooled."""
    by_hub: dict[int, list[int]] = {}
    for child, hubs in edges.items():
        by_hub.setdefault(hubs[0][0], []).append(child)
    groups = [children for children in by_hub.values() if len(children) > 2]
    if rest := [
        c for children in by_hub.values() if len(children) <= 2 for c in children
    ]:
        groups.append(rest)
    families = []
    for children in groups:
        width = min(max(len(edges[child]) for child in children), MOST_HUBS_EACH)
        padded = [
            (edges[c] + [(edges[c][0][0], 0.0)] * width)[:width] for c in children
        ]
        hubs, slopes = np.moveaxis(np.array(padded), -1, 0)
        families.append(Family(np.array(children), hubs.astype(int), slopes))
    return families
