"""Running a NumPyro model: binding its arguments, and finding its sites."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.distributions import (
    Delta,
    ExpandedDistribution,
    Unit,
    biject_to,
    constraints,
)
from numpyro.infer import util

from anygauss._backend.protocol import Array
from anygauss._positions.skeleton import is_data
from anygauss.interop import _refusals
from anygauss.interop._variables import Latent, Variables

Site = dict[str, Any]


class BoundModel:
    """A model, with each of its arguments either held here or passed as data.

    Attributes:
        arguments: All of them, by index or keyword.
        traced: The keys of those that are passed as data.
        angles: The sites that are given their own values, with no transform.
    """

    def __init__(
        self,
        model: Callable[..., Any],
        arguments: Mapping[Any, Any],
        traced: tuple[Any, ...],
    ) -> None:
        self.model, self.arguments, self.traced = model, arguments, traced
        self.angles: frozenset[str] = frozenset()

    def __call__(self, *data: Any) -> None:
        """Run the model. Raises `TypeError` for the wrong number of arguments."""
        given = {
            key: _fresh(value, self.arguments[key])
            for key, value in self.with_data(data).items()
        }
        keywords = {k: v for k, v in given.items() if isinstance(k, str)}
        positional = [given[i] for i in range(len(given) - len(keywords))]
        # Neural network modules ask for a key even when all their weights are given.
        handlers.seed(self.model, 0, hide_types=["sample"])(*positional, **keywords)

    def with_data(self, data: tuple[Any, ...]) -> dict[Any, Any]:
        """Give all the arguments, with `data` in place of the traced ones."""
        if len(data) != len(self.traced):
            raise TypeError(
                f"args must be the model's arguments {self.traced}, got {len(data)}"
            )
        return dict(self.arguments) | dict(zip(self.traced, data, strict=True))

    def log_density(self, theta: Variables, *data: Any) -> Array:
        """Give the log density of unconstrained sites, Jacobians included."""
        model, rest = self._with_angles(theta)
        return -util.potential_energy(model, data, {}, rest)

    def log_joint(self, theta: Variables, *data: Any) -> Array:
        """Give it without the Jacobians."""
        return sum(self.terms(theta, *data).values())

    def terms(self, theta: Variables, *data: Any) -> Variables:
        """Give each site's term of `log_joint`."""
        return util.compute_log_probs(self, data, {}, self.constrain(theta, *data))[0]

    def report(self, theta: Variables, *data: Any) -> Variables:
        """Give the latent sites and the deterministic ones."""
        model, rest = self._with_angles(theta)
        return theta | util.constrain_fn(model, data, {}, rest, True)

    def constrain(self, theta: Variables, *data: Any) -> Variables:
        """Give the latent sites."""
        sites = self.report(theta, *data)
        return {name: sites[name] for name in theta}

    def unconstrain(self, position: Variables, *data: Any) -> Variables:
        """Undo `constrain`. A site outside its support becomes NaN."""
        sites, theta = self._trace(position, data), dict(position)
        for name in position.keys() - self.angles:
            support, value = sites[name]["fn"].support, position[name]
            free = biject_to(support).inv(value)
            # A sum or a symmetry is left to the caller's more lenient round trip.
            inside = jnp.all(support(value)) if free.shape == value.shape else True
            theta[name] = jnp.where(inside, free, jnp.nan)
        return theta

    def observations(self, theta: Variables, *data: Any) -> tuple[Variables, Variables]:
        """Give the observed sites' values, and their log likelihoods point by point."""
        sites = self._trace(self.constrain(theta, *data), data)
        observed = {name: site for name, site in sites.items() if _is_datum(site)}
        return (
            {name: site["value"] for name, site in observed.items()},
            {
                name: site["fn"].log_prob(site["value"])
                for name, site in observed.items()
            },
        )

    def _trace(self, position: Variables, data: tuple[Any, ...]) -> dict[str, Site]:
        return handlers.trace(handlers.substitute(self, position)).get_trace(*data)

    def _with_angles(self, theta: Variables) -> tuple[Any, Variables]:
        """Give the model with its angles set, and the sites that need a transform."""
        if not self.angles:
            return self, theta
        model = handlers.substitute(self, {name: theta[name] for name in self.angles})
        return model, {k: v for k, v in theta.items() if k not in self.angles}


class Survey(NamedTuple):
    """A bound model, and its sites."""

    bound: BoundModel
    latents: list[Latent]
    derived: list[str]


def survey(model: Callable[..., Any], arguments: dict[Any, Any]) -> Survey:
    """Check the model's sites, and pass as data each argument that allows it."""

    def attempt(*traced: Any) -> Survey | None:
        try:
            return _survey(BoundModel(model, arguments, traced))
        except Exception:  # Python can trip over a traced array in any number of ways.
            return None

    if best := attempt(*arguments):
        return best
    best = _survey(BoundModel(model, arguments, ()))  # Now a fault is the model's.
    for key in arguments:
        best = attempt(*best.bound.traced, key) or best
    return best


def _survey(bound: BoundModel) -> Survey:
    found = Survey(bound, [], [])
    leaves, structure = jax.tree.flatten([bound.arguments[key] for key in bound.traced])
    arrays = {index: leaf for index, leaf in enumerate(leaves) if is_data(leaf)}

    def look(arrays: dict[int, Array]) -> None:
        data = structure.unflatten(arrays.get(*pair) for pair in enumerate(leaves))
        model = handlers.substitute(bound, substitute_fn=_stand_in)
        sites = handlers.trace(model).get_trace(*data)
        _refusals.refuse_obs_mask(sites)
        for name, site in sites.items():
            if site["type"] == "plate" and len(site["value"]) != site["args"][0]:
                raise _refusals.subsampled(name)
            if site["type"] == "deterministic":
                found.derived.append(name)
            if _is_latent(site):
                support, shape = site["fn"].support, jnp.shape(site["value"])
                is_angle = _is_circular(support) or _is_unwrapped(name, sites)
                free = tuple(biject_to(support).inverse_shape(shape))
                found.latents.append(Latent(name, shape, name, free, is_angle))

    jax.eval_shape(look, arrays)
    bound.angles = frozenset(x.name for x in found.latents if x.is_angle)
    return found


def _fresh(value: Any, original: Any) -> Any:
    """Copy what a model could edit, with dicts in the order in which they were given."""
    if type(value) is dict and type(original) is dict and set(value) == set(original):
        return {key: _fresh(value[key], original[key]) for key in original}
    if type(value) in (list, tuple):
        return type(value)(_fresh(item, item) for item in value)
    is_table = hasattr(value, "iloc")
    return value.copy() if isinstance(value, np.ndarray | dict) or is_table else value


def _is_latent(site: Site) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def _is_datum(site: Site) -> bool:
    """Say whether a site is observed, and no `factor`."""
    if site["type"] != "sample" or not site["is_observed"]:
        return False
    distribution = site["fn"]
    while hasattr(distribution, "base_dist"):
        distribution = distribution.base_dist
    return not isinstance(distribution, Unit)


def _is_circular(support: Any) -> bool:
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    return isinstance(support, type(constraints.circular))


def _is_unwrapped(name: str, sites: Mapping[str, Site]) -> bool:
    """Say whether a site is the one that `CircularReparam` puts in an angle's place."""
    stem = name.removesuffix("_unwrapped")
    return stem != name and {stem, f"{stem}_factor"} <= sites.keys()


def _stand_in(site: Site) -> Array | None:
    """Give a latent site a value in its support, or refuse it."""
    if not _is_latent(site):
        return None
    name, prior = site["name"], site["fn"]
    if prior.support.is_discrete:
        raise _refusals.discrete_latent(name)
    if isinstance(
        prior.base_dist if type(prior) is ExpandedDistribution else prior, Delta
    ):
        raise _refusals.point_mass(name)
    try:
        transform = biject_to(prior.support)
    except NotImplementedError:
        raise _refusals.no_coordinates(name, prior.support) from None
    shape = (*site["kwargs"]["sample_shape"], *prior.shape())
    return transform(jnp.zeros(transform.inverse_shape(shape)))
