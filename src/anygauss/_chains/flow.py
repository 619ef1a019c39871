"""The change of coordinates in which chains run: a linear map, then some layers.

A layer straightens funnels. Given the coordinates that it reads, each of the others is
taken to be normal, with

    precision λ = a + b u²,  mean m = (n₀ + n₁u + n₂u²) / λ,

where log u and the n are linear in what it reads. The layer gives m + y/√λ. That is
exact for a normal prior and likelihood, centred (n₁ = 0) or not. It is a bijection with
a triangular Jacobian whatever its numbers are, so a poor fit costs only speed.
"""

from __future__ import annotations

from typing import NamedTuple

from anygauss._backend.ops import Ops
from anygauss._backend.protocol import Array
from anygauss._distributions import factored
from anygauss._distributions.factored import Factored

LARGEST_LOG = 30.0
"""Keeps u² finite in float32, however far a trajectory strays."""


class Layer(NamedTuple):
    """One layer. A coordinate that it leaves alone has a = 1, and 0 for all else.

    Attributes:
        inputs: Picks the m coordinates that it reads, `[d, m]`. It leaves those alone.
        centre: What it subtracts from them, `[m]`.
        weights, bias: From those to log u, n₀, n₁ and n₂: `[m, 4d]` and `[4d]`.
        a, b: `[d]`.
        basis: Turns directions that are independent given the inputs into coordinates,
            `[d, d]`; or `None`, where the coordinates are independent themselves.
        offset: Added last, `[d]`.
        log_det: The basis's.
    """

    inputs: Array
    centre: Array
    weights: Array
    bias: Array
    a: Array
    b: Array
    basis: Array | None
    offset: Array
    log_det: Array


class Linear(NamedTuple):
    """A Gaussian's `color`, multiplied out: z ↦ mean + scale · z + (z @ down) @ up."""

    mean: Array
    scale: Array
    down: Array
    up: Array
    log_det: Array

    @classmethod
    def of(cls, ops: Ops, g: Factored) -> Linear:
        """Multiply a Gaussian out."""
        up = (ops.xp.sqrt(g.variances) - 1)[:, None] * g.directions * g.scale
        return cls(g.mean, g.scale, g.directions.mT, up, factored.log_det(ops, g))


class Flow(NamedTuple):
    """From whitened z to the position: `linear`, and then `layers` in their order."""

    linear: Linear
    layers: tuple[Layer, ...]


class Conditional(NamedTuple):
    """What a layer computes from its inputs, `[n, d]` each."""

    u: Array
    n1: Array
    n2: Array
    variance: Array
    sd: Array
    mean: Array


def conditional(ops: Ops, layer: Layer, rows: Array) -> Conditional:
    """Read `[n, d]` rows from either side of a layer: their inputs are the same."""
    xp, dim = ops.xp, layer.a.shape[0]
    linear = (rows @ layer.inputs - layer.centre) @ layer.weights + layer.bias
    u = xp.exp(xp.minimum(linear[:, :dim], LARGEST_LOG))
    n0, n1, n2 = (linear[:, k * dim : (k + 1) * dim] for k in (1, 2, 3))
    variance = 1 / (layer.a + layer.b * u * u)
    mean = (n0 + u * (n1 + u * n2)) * variance
    return Conditional(u, n1, n2, variance, xp.sqrt(variance), mean)


def push_layer(layer: Layer, given: Conditional, y: Array) -> Array:
    """Take rows through a layer."""
    x = given.mean + given.sd * y
    return layer.offset + (x if layer.basis is None else x @ layer.basis)


def pull_layer(
    ops: Ops, layer: Layer, given: Conditional, y: Array, gradient: Array
) -> Array:
    """Carry a gradient back through a layer, and add that of its log determinant."""
    u = given.u
    if layer.basis is not None:
        gradient = gradient @ layer.basis.mT
    direct, by_n0 = gradient * given.sd, gradient * given.variance
    by_n1 = by_n0 * u
    # As log u rises by 1, log λ rises by twice this. That shrinks the mean in proportion,
    # and the sd and the determinant by half as much.
    share = layer.b * u * u * given.variance
    shrinking = share * (2 * gradient * given.mean + direct * y + 1)
    by_log_u = by_n1 * (given.n1 + 2 * u * given.n2) - shrinking
    by_linear = ops.xp.concat([by_log_u, by_n0, by_n1, by_n1 * u], axis=-1)
    return direct + by_linear @ layer.weights.mT @ layer.inputs.mT


Tape = list[tuple[Conditional, Array]]
"""Each layer's conditional and input, as `pull_layers` needs them."""


def push_layers(
    ops: Ops, layers: tuple[Layer, ...], y: Array
) -> tuple[Array, Array, Tape]:
    """Give the positions of `[n, d]` rows, the log determinants, and the tape."""
    log_det, tape = 0.0, []
    for layer in layers:
        given = conditional(ops, layer, y)
        tape.append((given, y))
        y = push_layer(layer, given, y)
        log_det = log_det + layer.log_det + ops.xp.sum(ops.xp.log(given.sd), axis=-1)
    return y, log_det, tape


def pull_layers(
    ops: Ops, layers: tuple[Layer, ...], tape: Tape, gradient: Array
) -> Array:
    """Turn gradients of the target into those of its pull-back through the layers."""
    for layer, (given, y) in zip(reversed(layers), reversed(tape), strict=True):
        gradient = pull_layer(ops, layer, given, y, gradient)
    return gradient


def push(ops: Ops, flow: Flow, z: Array) -> tuple[Array, Array, Tape]:
    """Do as `push_layers`, through the whole flow."""
    linear = flow.linear
    y = linear.mean + linear.scale * z + z @ linear.down @ linear.up
    theta, log_det, tape = push_layers(ops, flow.layers, y)
    return theta, linear.log_det + log_det, tape


def pull(ops: Ops, flow: Flow, tape: Tape, gradient: Array) -> Array:
    """Do as `pull_layers`, through the whole flow."""
    linear, gradient = flow.linear, pull_layers(ops, flow.layers, tape, gradient)
    return linear.scale * gradient + gradient @ linear.up.mT @ linear.down.mT


def invert_layer(
    ops: Ops, layer: Layer, x: Array, gradient: Array
) -> tuple[Array, Array]:
    """Take positions and their gradients back through a layer."""
    given, centred = conditional(ops, layer, x), x - layer.offset
    if layer.basis is not None:
        centred = ops.xp.linalg.solve(layer.basis.mT, centred.mT).mT
    y = (centred - given.mean) / given.sd
    return y, pull_layer(ops, layer, given, y, gradient)
