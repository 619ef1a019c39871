"""Three hard targets whose means and evidence are known exactly."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks.common.arrays import Floats
from benchmarks.common.hierarchy import LOG_2PI, Hierarchy


class Case(NamedTuple):
    """A batched density of unconstrained coordinates, with its answers."""

    value_and_grad: Callable[[Floats], tuple[Floats, Floats]]
    mean: Floats
    log_evidence: float


def banana() -> Case:
    """x ~ N(0, 1) and y ~ N(x², 1)."""

    def value_and_grad(position: Floats) -> tuple[Floats, Floats]:
        x, y = position[..., 0], position[..., 1]
        gap = y - x**2
        return -(x**2 + gap**2) / 2, np.stack([2 * x * gap - x, -gap], axis=-1)

    return Case(value_and_grad, np.array([0.0, 1.0]), LOG_2PI)


def hierarchy() -> Case:
    """Twelve centred groups, with data too weak to keep τ from zero."""
    model = Hierarchy.simulated(np.random.default_rng(0), groups=12, tau=0.7)
    return Case(
        lambda x: model.value_and_grad(np, x, *model.data),
        model.mean,
        model.log_evidence,
    )


def _log_half_cauchy(log_scale: Floats) -> Floats:
    """Give the density of the log of a standard half-Cauchy variable."""
    return math.log(2 / math.pi) - np.logaddexp(log_scale, -log_scale)


def horseshoe() -> Case:
    """yⱼ ~ N(τλⱼzⱼ, 1), with half-Cauchy τ and λ. The coordinates are log τ, log λ, z."""
    y = np.array([0.3, -0.8, 1.1, -0.2, 0.6, -1.4, 3.5, -5.0])

    def value_and_grad(x: Floats) -> tuple[Floats, Floats]:
        logs, z = np.split(x, [len(y) + 1], axis=-1)
        scale = np.exp(logs[..., :1] + logs[..., 1:])
        residual = y - scale * z
        value = _log_half_cauchy(logs).sum(axis=-1) - len(y) * LOG_2PI
        value -= np.sum(z**2 + residual**2, axis=-1) / 2
        pull = residual * scale * z
        to_logs = np.concat([pull.sum(axis=-1, keepdims=True), pull], axis=-1)
        gradient = np.concat([to_logs - np.tanh(logs), residual * scale - z], axis=-1)
        return value, gradient

    # Given τ the groups are independent, and z integrates out: yⱼ ~ N(0, 1 + τ²λⱼ²).
    grid, spacing = np.linspace(-20, 20, 401, retstep=True)
    prior = np.exp(_log_half_cauchy(grid)) * spacing
    scale = np.exp(grid[:, None] + grid)[..., None]  # [τ, λ, 1]
    variance = 1 + scale**2
    joint = prior[:, None] * np.exp(-(y**2 / variance + np.log(variance) + LOG_2PI) / 2)
    each_group = joint.sum(axis=1)  # [τ, group]
    of_tau = prior * each_group.prod(axis=1)
    weights = (of_tau[:, None] / of_tau.sum() / each_group)[:, None] * joint
    means = [
        [of_tau @ grid / of_tau.sum()],
        np.sum(weights * grid[:, None], axis=(0, 1)),
        np.sum(weights * scale * y / variance, axis=(0, 1)),
    ]
    return Case(value_and_grad, np.concat(means), math.log(of_tau.sum()))


TARGETS = {build.__name__: build for build in (banana, hierarchy, horseshoe)}
