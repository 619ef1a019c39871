"""Effect handlers that run a Pyro model at a position.

Pyro's own potential fixes each site's transform at the first trace, which is wrong
where a support depends on another site, and it cannot be vectorised.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from pyro import distributions
from pyro.distributions.util import scale_and_mask
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch.distributions import TransformedDistribution, biject_to, constraints

from anygauss._backend.protocol import Array
from anygauss._errors import AnyGaussError
from anygauss.interop import _refusals
from anygauss.interop._variables import Latent, Variables

Message = dict[str, Any]

# Pyro gives these the support of the real line, though their densities repeat.
_CIRCULAR = (
    torch.distributions.VonMises,
    distributions.SineBivariateVonMises,
    distributions.SineSkewed,
)


class Constrain(Messenger):
    """Gives each latent site the constrained value of `theta`, and records the sites.

    Attributes:
        sites: Each sample statement's message, by name.
    """

    def __init__(self, theta: Variables) -> None:
        super().__init__()
        self.theta = theta
        self.sites: dict[str, Message] = {}
        self._transforms: dict[str, Any] = {}

    def terms(self, jacobian: bool) -> Variables:
        """Give each site's term of the log density."""
        terms = {}
        for name, site in self.sites.items():
            if site["infer"].get("_deterministic"):
                continue
            log_prob = _log_prob(site)
            terms[name] = scale_and_mask(log_prob, site["scale"], site["mask"]).sum()
            if jacobian and (transform := self._transforms.get(name)) is not None:
                change = transform.log_abs_det_jacobian(self.theta[name], site["value"])
                terms[name] = terms[name] + change.sum()
        return terms

    def reported(self) -> Variables:
        """Give the latent sites' values, and those of sites computed from them."""
        return {
            name: site["value"]
            for name, site in self.sites.items()
            if name in self._transforms or _is_a(site["fn"], distributions.Delta)
        }

    def observed(self) -> Variables:
        """Give the data: the observed sites that are not factors or deterministic."""
        return {
            name: site["value"]
            for name, site in self.sites.items()
            if name not in self._transforms
            and not _is_a(site["fn"], (distributions.Delta, distributions.Unit))
        }

    def pointwise(self) -> Variables:
        """Give the data's log likelihoods, with 0 for a masked point."""
        sites = [self.sites[name] for name in self.observed()]
        return {s["name"]: scale_and_mask(_log_prob(s), 1.0, s["mask"]) for s in sites}

    def __exit__(self, error_type: Any, *rest: Any) -> None:
        super().__exit__(error_type, *rest)
        if error_type is None:
            for name in self.theta.keys() - self._transforms.keys():
                raise _comes_and_goes(name)

    def _pyro_sample(self, site: Message) -> None:
        if site["value"] is None and not site_is_subsample(site):
            site["value"] = self._value(site)

    def _pyro_post_sample(self, site: Message) -> None:
        if site_is_subsample(site):
            if len(site["value"]) != site["fn"].size:
                raise _refusals.subsampled(site["name"])
        elif self.sites.setdefault(site["name"], site) is not site:
            raise _refusals.Refusal(f"the model has two sites named {site['name']!r}")

    def _value(self, site: Message) -> Array:
        transform, free = self._transform(site), self.theta[site["name"]]
        return free if transform is None else transform(free)

    def _transform(self, site: Message) -> Any:
        """Give the site's transform, or `None` if it needs none."""
        name, support = site["name"], site["fn"].support
        if name not in self.theta:
            raise _comes_and_goes(name)
        free = _base(support) is constraints.real
        self._transforms[name] = None if free else biject_to(support)
        return self._transforms[name]


class Unconstrain(Constrain):
    """Gives each latent site its value in `position`, and works out `theta`.

    A leaf is NaN if its site is outside its support, or was never reached because a
    distribution refused its parameters.
    """

    def __init__(self, position: Variables, latents: list[Latent]) -> None:
        nowhere = {
            x.leaf: position[x.name].new_full(x.leaf_shape, math.nan) for x in latents
        }
        super().__init__(nowhere)
        self._position = position

    def __exit__(self, error_type: Any, *rest: Any) -> Any:
        super().__exit__(error_type, *rest)
        return is_failed_check(rest[0])

    def _value(self, site: Message) -> Array:
        transform, value = self._transform(site), self._position[site["name"]]
        free = value if transform is None else transform.inv(value)
        # Some inverses clamp. A sum or a symmetry is left to the caller's round trip.
        if free.shape == value.shape:
            free = torch.where(site["fn"].support.check(value).all(), free, math.nan)
        self.theta[site["name"]] = free
        return value


class Discover(Constrain):
    """Checks each latent site that it meets, and puts it within `radius` of 0.

    Attributes:
        latents: Those sites.
        has_params: Whether the model reads the param store.
    """

    def __init__(self, radius: float, rng: np.random.Generator) -> None:
        super().__init__({})
        self._radius, self._rng = radius, rng
        self.latents: list[Latent] = []
        self.has_params = False

    def _pyro_param(self, site: Message) -> None:
        self.has_params = True

    def _value(self, site: Message) -> Array:
        name, prior = site["name"], site["fn"]
        if _is_a(prior, distributions.Delta):
            raise _refusals.point_mass(name)
        if prior.support.is_discrete:
            raise _refusals.discrete_latent(name)
        try:
            transform = biject_to(prior.support)
        except NotImplementedError:
            raise _refusals.no_coordinates(name, prior.support) from None
        try:  # A distribution tells its dtype and device only through a draw.
            draw = prior(*site["args"], **site["kwargs"])
        except NotImplementedError:
            draw = torch.zeros(prior.shape())
        # Asking an elementwise transform for its shape makes Torch import SymPy.
        elementwise = _base(prior.support).event_dim == 0
        shape = tuple(
            draw.shape if elementwise else transform.inverse_shape(draw.shape)
        )
        self.theta[name] = draw.new_tensor(
            self._radius * self._rng.uniform(-1, 1, shape)
        )
        self.latents.append(
            Latent(name, tuple(draw.shape), name, shape, _is_angle(prior))
        )
        return super()._value(site)


def is_failed_check(error: BaseException | None) -> bool:
    """Say whether an error is a distribution's refusal of a parameter or a value."""
    phrases = "to satisfy the constraint", "to be within the support"
    return isinstance(error, ValueError) and any(p in str(error) for p in phrases)


def _base(support: Any) -> Any:
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    return support


def _log_prob(site: Message) -> Array:
    try:
        return site["fn"].log_prob(site["value"])
    except ValueError as error:
        raise ValueError(f"at the site {site['name']!r}: {error}") from None


def _is_a(distribution: Any, kinds: Any) -> bool:
    while hasattr(distribution, "base_dist"):
        distribution = distribution.base_dist
    return isinstance(distribution, kinds)


def _is_angle(prior: Any) -> bool:
    if prior is None or isinstance(prior, TransformedDistribution):
        return False
    inner = getattr(prior, "base_dist", getattr(prior, "component_distribution", None))
    return isinstance(prior, _CIRCULAR) or _is_angle(inner)


def _comes_and_goes(name: str) -> AnyGaussError:
    # Not a ValueError, which would pass for a position outside the support.
    return AnyGaussError(
        f"the latent site {name!r} is in only one of the position and this run of the"
        " model. A model must sample the same sites every time."
    )
