"""Optax's L-BFGS, as one compiled loop."""

from __future__ import annotations

from functools import partial

import jax
import jax.numpy as jnp
import optax

from benchmarks.common.arrays import load_backend
from benchmarks.common.problems import Problem
from benchmarks.common.timing import Task
from benchmarks.speed import settings
from benchmarks.speed.stopping import optimiser_task

Carry = tuple[jax.Array, optax.OptState]


def map_estimate(problem: Problem) -> Task:
    log_density, init = problem.bind(load_backend("jax"))
    solver = optax.lbfgs(memory_size=settings.MODE_HISTORY)

    def loss(theta: jax.Array) -> jax.Array:
        return -log_density(theta)

    def step(carry: Carry) -> Carry:
        theta, state = carry
        # This reuses the line search's last evaluation.
        value, grad = optax.value_and_grad_from_state(loss)(theta, state=state)
        move, state = solver.update(
            grad, state, theta, value=value, grad=grad, value_fn=loss
        )
        return theta + move, state

    @jax.jit
    def optimise(start: jax.Array, tolerance: float) -> jax.Array:
        def unfinished(carry: Carry) -> jax.Array:
            count = optax.tree.get(carry[1], "count")
            steep = jnp.max(jnp.abs(optax.tree.get(carry[1], "grad"))) > tolerance
            return (count == 0) | (steep & (count < settings.MODE_ITERATIONS))

        return jax.lax.while_loop(unfinished, step, (start, solver.init(start)))[0]

    return optimiser_task(problem, partial(optimise, init))
