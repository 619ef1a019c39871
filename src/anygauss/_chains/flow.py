"""The change of coordinates in which chains run: margins, a linear map, then layers.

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

_SMALL = 48
"""A product with a square matrix of this size costs less than an array operation's overhead."""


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

    @property
    def hubs(self) -> Array:
        """Mark the coordinates that set others' scales, `[d]`."""
        return self.inputs @ self.weights[:, : self.a.shape[0]].any(axis=1) > 0


class Linear(NamedTuple):
    """A Gaussian's `color`, multiplied out: z ↦ mean + scale · z + (z @ down) @ up.

    Where one matrix is cheaper, that is `up`, and `scale` and `down` are `None`.
    """

    mean: Array
    scale: Array | None
    down: Array | None
    up: Array
    log_det: Array

    @classmethod
    def of(cls, ops: Ops, g: Factored) -> Linear:
        """Multiply a Gaussian out."""
        (rank, dim), log_det = g.directions.shape, factored.log_det(ops, g)
        if dim <= 2 * rank + _SMALL:
            return cls(g.mean, None, None, factored.offsets(g, ops.eye(dim)), log_det)
        up = (ops.xp.sqrt(g.variances) - 1)[:, None] * g.directions * g.scale
        return cls(g.mean, g.scale, g.directions.mT, up, log_det)

    def push(self, z: Array) -> Array:
        """Apply the map to `[n, d]` rows."""
        if self.down is None:
            return self.mean + z @ self.up
        y = self.mean + self.scale * z
        return y + z @ self.down @ self.up if self.up.shape[0] else y

    def pull(self, gradient: Array) -> Array:
        """Carry gradients back through it."""
        if self.down is None:
            return gradient @ self.up.mT
        pulled = self.scale * gradient
        if not self.up.shape[0]:
            return pulled
        return pulled + gradient @ self.up.mT @ self.down.mT


class Margins(NamedTuple):
    """A shape for each of k coordinates, `[k]` (Jones and Pewsey 2009).

    With y = shift + scale · z, it gives centre + unit · sinh(power · asinh y + skew).

    Attributes:
        columns: Which coordinates.
        sources: Where each of the d comes from, once the k new ones are appended.
    """

    columns: Array
    sources: Array
    shift: Array
    scale: Array
    skew: Array
    power: Array
    centre: Array
    unit: Array

    def get(self, ops: Ops, rows: Array) -> Array:
        """Give its columns of `[n, d]` rows."""
        return ops.xp.take(rows, self.columns, axis=1)

    def put(self, ops: Ops, rows: Array, new: Array) -> Array:
        """Give the rows with those columns replaced."""
        return ops.xp.take(ops.xp.concat([rows, new], axis=1), self.sources, axis=1)


class Flow(NamedTuple):
    """From whitened z to the position: any `margins`, `linear`, and `layers` in order."""

    linear: Linear
    layers: tuple[Layer, ...] = ()
    margins: Margins | None = None


class Conditional(NamedTuple):
    """What a layer computes from its inputs, `[n, d]` each. `following` is b u²."""

    u: Array
    n1: Array
    n2: Array
    following: Array
    variance: Array
    sd: Array
    mean: Array


def conditional(ops: Ops, layer: Layer, rows: Array) -> Conditional:
    """Read `[n, d]` rows from either side of a layer: their inputs are the same."""
    xp, dim = ops.xp, layer.a.shape[0]
    linear = (rows @ layer.inputs - layer.centre) @ layer.weights + layer.bias
    u = xp.exp(xp.minimum(linear[:, :dim], LARGEST_LOG))
    n0, n1, n2 = (linear[:, k * dim : (k + 1) * dim] for k in (1, 2, 3))
    following = layer.b * u * u
    variance = 1 / (layer.a + following)
    mean = (n0 + u * (n1 + u * n2)) * variance
    return Conditional(u, n1, n2, following, variance, xp.sqrt(variance), mean)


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
    share = given.following * given.variance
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


class Pushed(NamedTuple):
    """The positions of `[n, d]` whitened rows, and what `pull` needs.

    Attributes:
        slope, log_slope_gradient: The margins' derivative, and that of its log.
    """

    theta: Array
    log_det: Array
    tape: Tape
    slope: Array = None
    log_slope_gradient: Array = None


def push(ops: Ops, flow: Flow, z: Array) -> Pushed:
    """Take rows through the whole flow."""
    xp, (linear, layers, m), log_det = ops.xp, flow, flow.linear.log_det
    slopes: tuple[Array, ...] = ()
    if m is not None:
        y = m.shift + m.scale * m.get(ops, z)
        inner, root = m.power * xp.asinh(y) + m.skew, xp.sqrt(1 + y * y)
        sinh, cosh, rate = xp.sinh(inner), xp.cosh(inner), m.scale / root
        z = m.put(ops, z, m.centre + m.unit * sinh)
        slope = m.unit * m.power * cosh * rate
        slopes = slope, rate * (m.power * sinh / cosh - y / root)
        log_det = log_det + xp.sum(xp.log(slope), axis=-1)
    theta, of_layers, tape = push_layers(ops, layers, linear.push(z))
    return Pushed(theta, log_det + of_layers, tape, *slopes)


def pull(ops: Ops, flow: Flow, pushed: Pushed, gradient: Array) -> Array:
    """Turn gradients of the target into those of its pull-back through the whole flow."""
    gradient = flow.linear.pull(pull_layers(ops, flow.layers, pushed.tape, gradient))
    if (m := flow.margins) is None:
        return gradient
    shaped = m.get(ops, gradient) * pushed.slope + pushed.log_slope_gradient
    return m.put(ops, gradient, shaped)


def invert_margins(ops: Ops, m: Margins, x: Array) -> Array:
    """Take rows back through the margins."""
    inner = ops.xp.asinh((m.get(ops, x) - m.centre) / m.unit)
    return m.put(ops, x, (ops.xp.sinh((inner - m.skew) / m.power) - m.shift) / m.scale)


def invert_layers(
    ops: Ops, layers: tuple[Layer, ...], x: Array, gradient: Array
) -> tuple[Array, Array]:
    """Take positions and their gradients back through layers."""
    for layer in reversed(layers):
        given, centred = conditional(ops, layer, x), x - layer.offset
        if layer.basis is not None:
            centred = ops.xp.linalg.solve(layer.basis.mT, centred.mT).mT
        x = (centred - given.mean) / given.sd
        gradient = pull_layer(ops, layer, given, x, gradient)
    return x, gradient
