"""The flow's determinant and gradient, and the pieces' shares, against autodiff."""

import jax
import jax.numpy as jnp
import numpy as np

from anygauss._backend.ops import host_ops, ops_of
from anygauss._chains import flow, pieces
from anygauss._distributions.factored import Factored
from conformance.support.flows import DIM, rough_flow
from tests.support import assert_close

Z = np.random.default_rng(0).normal(size=(5, DIM))


def pushed_by_jax(z):
    return flow.push(
        ops_of(jnp.zeros(1)), jax.tree.map(jnp.asarray, rough_flow()), z[None]
    )


def test_the_log_determinant_is_the_jacobians():
    jacobians = jax.jit(jax.vmap(jax.jacobian(lambda z: pushed_by_jax(z).theta[0])))(Z)
    assert_close(
        flow.push(host_ops(), rough_flow(), Z).log_det, np.linalg.slogdet(jacobians)[1]
    )


def test_the_pulled_gradient_is_that_of_the_pulled_density():
    def pulled_density(z):
        pushed = pushed_by_jax(z)
        return (jnp.sin(pushed.theta).sum(-1) + pushed.log_det)[0]

    pushed = flow.push(host_ops(), rough_flow(), Z)
    ours = flow.pull(host_ops(), rough_flow(), pushed, np.cos(pushed.theta))
    assert_close(ours, jax.jit(jax.vmap(jax.grad(pulled_density)))(Z))


def test_the_pieces_add_up_and_their_gradients_are_right():
    directions = np.array([[[0.6, 0.8, 0]], [[0, 0, 1.0]]])
    both = Factored(Z[:2], np.exp(Z[2:4] / 3), directions, np.array([[2.0], [0.5]]))
    piece = pieces.Piece(both, np.log([0.3, 0.7]))
    own, gradient = pieces.log_share(host_ops(), piece, Z)
    other, _ = pieces.log_share(host_ops(), jax.tree.map(lambda x: x[::-1], piece), Z)
    assert_close(np.exp(own) + np.exp(other), np.ones(len(Z)))
    total = jax.grad(
        lambda z: pieces.log_share(ops_of(jnp.zeros(1)), piece, z)[0].sum()
    )
    assert_close(gradient, jax.jit(total)(Z))
