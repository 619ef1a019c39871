"""`from_numpyro`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from anygauss._backend.protocol import Array, Shape
from anygauss._backend.registry import get_backend
from anygauss._density.target import Target
from anygauss._errors import import_extra
from anygauss.interop import _refusals
from anygauss.interop._starts import candidate_starts

Sites = dict[str, Array]


def from_numpyro(
    model: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> tuple[Target, Sites]:
    """Make a JAX target of `model(*args, **kwargs)`, and a start for it.

    Positions are dicts of NumPyro's own unconstrained latent sites. Draws are the
    constrained sites and the deterministic ones. `param` sites keep their values.

    The arguments, keywords last, become `target.args`, so new data of the same shapes
    compiles nothing. One whose values the model reads in Python, as in
    `len(np.unique(group))`, is left out and compiled in.

    Raises:
        ValueError: Naming a discrete or Delta latent, a subsampled plate, a site with
            an `obs_mask`, or one whose density is nowhere finite.
        ImportError: If NumPyro is not installed.
    """
    import_extra("numpyro", "numpyro")
    bound, data, shapes = _bind(model, dict(enumerate(args)) | kwargs)
    target = Target(bound.log_density, args=data, postprocess=bound.report)
    return target, _find_start(bound, data, shapes)


class BoundModel:
    """A model, with each of its arguments either held here or passed as data.

    Attributes:
        traced: The arguments passed as data: indices, or keywords.
        held: The values of the rest.
    """

    def __init__(
        self,
        model: Callable[..., Any],
        arguments: Mapping[Any, Any],
        traced: tuple[Any, ...],
    ) -> None:
        self.model, self.traced = model, traced
        self.held = {key: arguments[key] for key in arguments if key not in traced}

    def __call__(self, *data: Any) -> None:
        """Run the model. Raises `TypeError` for the wrong number of arguments."""
        from numpyro.handlers import seed

        if len(data) != len(self.traced):
            raise TypeError(
                f"args must be the model's arguments {self.traced}, got {len(data)}"
            )
        arguments = self.held | dict(zip(self.traced, data, strict=True))
        keywords = {k: v for k, v in arguments.items() if isinstance(k, str)}
        positional = [arguments[i] for i in range(len(arguments) - len(keywords))]
        # Neural network modules ask for a key even when all their weights are given.
        seed(self.model, 0)(*positional, **keywords)

    def log_density(self, position: Sites, *data: Any) -> Array:
        """Give the log density of unconstrained sites, Jacobians included."""
        from numpyro.infer.util import potential_energy

        return -potential_energy(self, data, {}, position)

    def report(self, position: Sites, *data: Any) -> Sites:
        """Give the constrained sites and the deterministic ones."""
        from numpyro.infer.util import constrain_fn

        return constrain_fn(self, data, {}, position, return_deterministic=True)


def _bind(
    model: Callable[..., Any], arguments: dict[Any, Any]
) -> tuple[BoundModel, tuple[Any, ...], dict[str, Shape]]:
    """Trace each argument that allows it. Gives those, and the latents' shapes."""
    from jax import errors

    needs_values = errors.JAXTypeError, errors.JAXIndexError

    def attempt(*traced: Any) -> tuple[BoundModel, tuple[Any, ...], dict[str, Shape]]:
        bound = BoundModel(model, arguments, traced)
        data = tuple(arguments[key] for key in traced)
        return bound, data, _latent_shapes(bound, data)

    try:
        return attempt(*arguments)
    except needs_values:
        pass
    best = attempt()  # If even this fails, the fault is the model's.
    for key in arguments:
        try:
            best = attempt(*best[0].traced, key)
        except needs_values:
            continue
    return best


def _latent_shapes(bound: BoundModel, data: tuple[Any, ...]) -> dict[str, Shape]:
    """Check the model's sites, and give the latents' unconstrained shapes."""
    import jax

    def program() -> Sites:
        return get_backend("jax").call(_unconstrained_sites, None, bound, data)

    shapes = {name: site.shape for name, site in jax.eval_shape(program).items()}
    if not shapes:
        raise _refusals.no_latents()
    return shapes


def _unconstrained_sites(_: None, bound: BoundModel, data: tuple[Any, ...]) -> Sites:
    from numpyro.distributions import biject_to
    from numpyro.handlers import substitute, trace

    sites = trace(substitute(bound, substitute_fn=_stand_in)).get_trace(*data)
    _refusals.refuse_obs_mask(sites)
    for name, site in sites.items():
        if site["type"] == "plate" and len(site["value"]) != site["args"][0]:
            raise _refusals.subsampled(name)
    return {
        name: biject_to(site["fn"].support).inv(site["value"])
        for name, site in sites.items()
        if _is_latent(site)
    }


def _is_latent(site: dict[str, Any]) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def _stand_in(site: dict[str, Any]) -> Array | None:
    """Give a latent site a value in its support, or refuse it."""
    from numpyro.distributions import Delta, ExpandedDistribution
    from numpyro.infer import init_to_feasible

    if not _is_latent(site):
        return None
    prior = site["fn"]
    if prior.support.is_discrete:
        raise _refusals.discrete_latent(site["name"])
    if isinstance(
        prior.base_dist if type(prior) is ExpandedDistribution else prior, Delta
    ):
        raise _refusals.point_mass(site["name"])
    return init_to_feasible(site)


def _find_start(
    bound: BoundModel, data: tuple[Any, ...], shapes: dict[str, Shape]
) -> Sites:
    from numpyro.infer.util import compute_log_probs

    backend = get_backend("jax")
    dtype = backend.default_dtype(None)
    for candidate in candidate_starts(shapes):
        start = {name: backend.array(x, dtype, None) for name, x in candidate.items()}
        if math.isfinite(backend.call(_log_density, None, bound, start, data)):
            return start
    terms, _ = compute_log_probs(bound, data, {}, bound.report(start, *data))
    raise _refusals.no_start(name for name in terms if not np.isfinite(terms[name]))


def _log_density(_: None, bound: BoundModel, position: Sites, data: Any) -> Array:
    return bound.log_density(position, *data)
