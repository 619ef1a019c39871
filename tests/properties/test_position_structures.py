"""Any nest of arrays is a position, flattened by sorted key and then row-major."""

from collections import namedtuple

import jax
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import anygauss as ag
from tests.properties.strategies import generators, libraries
from tests.support import assert_close, host

Pair = namedtuple("Pair", "second first")


def containers(children):
    return st.one_of(
        st.dictionaries(st.text("abZ_", max_size=2), children, max_size=3),
        st.lists(children, max_size=3),
        st.lists(children, max_size=3).map(tuple),
        st.builds(Pair, children, children),
    )


def flat(tree):
    """Flatten as JAX does, which is independent of how the eager backends do it."""
    return np.concatenate([[], *(host(leaf).ravel() for leaf in jax.tree.leaves(tree))])


leaves = array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3).map(np.zeros)
structures = st.recursive(leaves, containers, max_leaves=5).filter(
    lambda t: flat(t).size
)


def mapped(function, tree):
    """Map over the leaves, keeping dicts in the order in which they were written."""
    if isinstance(tree, dict):
        return {key: mapped(function, child) for key, child in tree.items()}
    if isinstance(tree, list | tuple):
        children = [mapped(function, child) for child in tree]
        return Pair(*children) if isinstance(tree, Pair) else type(tree)(children)
    return function(tree)


def filled(structure, library, random):
    return mapped(lambda x: library.array(random.uniform(1, 2, x.shape)), structure)


@given(structures, libraries, generators)
def test_the_flat_order(structure, library, random):
    mean, scale = filled(structure, library, random), filled(structure, library, random)
    gaussian = ag.Gaussian.diagonal(mean, scale)
    assert_close((gaussian.mean, gaussian.scale), (mean, scale), 0)
    assert_close(gaussian.covariance(), np.diag(flat(scale) ** 2))
    shapes = mapped(lambda x: np.zeros((2, *x.shape)), structure)
    assert_close(mapped(lambda x: 0 * x, gaussian.sample(2, rng=0)), shapes)


@given(structures, libraries, generators)
def test_constraints_reach_every_leaf(structure, library, random):
    position = filled(structure, library, random)
    target = ag.Target(lambda p: 0.0, constraints=ag.constraints.positive)
    theta = target.unconstrain(position)
    assert_close(theta, mapped(library.xp.log, position))
    assert_close(target.constrain(theta), position)
    assert_close(target.unconstrained_log_density(theta), flat(theta).sum())


@settings(max_examples=20)
@given(structures, libraries, generators)
def test_each_element_finds_its_own_mode(structure, library, random):
    init, aim = filled(structure, library, random), filled(structure, library, random)

    def log_density(p):
        squares = jax.tree.map(lambda x, y: ((x - y) ** 2).sum(), p, aim)
        return -sum(jax.tree.leaves(squares))

    assert_close(ag.map_estimate(log_density, init).position, aim, 1e-5)
