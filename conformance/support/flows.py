"""Flows on the host for a funnel in three dimensions, with numbers that nothing has fitted."""

import numpy as np

from anygauss._backend.ops import host_ops
from anygauss._chains import flow
from anygauss._chains.margins import sources_of
from anygauss._distributions import factored

DIM = 3


def identity_flow():
    gaussian = factored.diagonal(host_ops(), np.zeros(DIM), np.ones(DIM))
    return flow.Flow(flow.Linear.of(host_ops(), gaussian))


def rough_flow():
    """Make one that has every part: margins, directions, a plain layer and one with a basis."""
    random = np.random.default_rng(1)

    def layer(power, basis):
        weights = 0.05 * random.standard_normal((4, DIM))
        weights[0], weights[:, 0] = power, 0
        bias = 0.1 * random.standard_normal((4, DIM)) * [0, 1, 1]
        log_det = np.asarray(
            0.0 if basis is None else np.linalg.slogdet(basis).logabsdet
        )
        a, b, offset = (
            np.array([1, 0.05, 0.1]),
            np.array([0, 1, 0.8]),
            np.array([0, 0.01, -0.01]),
        )
        return flow.Layer(
            np.eye(DIM)[:, :1],
            np.array([0.2]),
            weights.reshape(1, -1),
            bias.ravel(),
            a,
            b,
            basis,
            offset,
            log_det,
        )

    basis = np.array([[1, 0, 0], [0, 1, 0.3], [0, -0.2, 0.9]])
    direction = np.array([[0.6, 0.0, 0.8]])
    gaussian = factored.Factored(
        np.array([0.1, 0, 0]), np.array([2.5, 1, 1.2]), direction, np.array([1.3])
    )
    columns, shapes = np.array([2, 0]), [[0.1, 0.9, 0.2, 1.2, -0.1, 0.8]] * 2
    margins = flow.Margins(columns, sources_of(columns, DIM), *np.array(shapes).T)
    return flow.Flow(
        flow.Linear.of(host_ops(), gaussian),
        (layer(-0.1, None), layer(-0.3, basis)),
        margins,
    )


def unwind(f, theta):
    """Give the whitened points of positions."""
    y, _ = flow.invert_layers(host_ops(), f.layers, theta, np.zeros_like(theta))
    matrix = f.linear.push(np.eye(DIM)) - f.linear.mean
    z = (y - f.linear.mean) @ np.linalg.inv(matrix)
    return z if f.margins is None else flow.invert_margins(host_ops(), f.margins, z)
