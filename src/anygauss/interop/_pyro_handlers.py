"""Effect handlers that run a Pyro model at an unconstrained position.

Pyro's own potential fixes each site's transform at the first trace, which is wrong
where a support depends on another site, and it cannot be vectorised.
"""

from __future__ import annotations

from typing import Any

import torch
from pyro.distributions import Delta
from pyro.distributions.util import scale_and_mask
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch.distributions import biject_to

from anygauss._backend.protocol import Array
from anygauss._errors import AnyGaussError
from anygauss.interop import _refusals

Message = dict[str, Any]


class Constrain(Messenger):
    """Gives each latent site its constrained value, and records the sites.

    Attributes:
        sites: Each sample statement's message, by name.
    """

    def __init__(self, position: dict[str, Array]) -> None:
        super().__init__()
        self.position = position
        self.sites: dict[str, Message] = {}
        self._transforms: dict[str, Any] = {}

    def log_densities(self) -> dict[str, Array]:
        """Give each site's term of the log density, with its Jacobian."""
        terms = {}
        for name, site in self.sites.items():
            if site["infer"].get("_deterministic"):
                continue
            try:
                log_prob = site["fn"].log_prob(site["value"])
            except ValueError as error:
                raise ValueError(f"at the site {name!r}: {error}") from None
            terms[name] = scale_and_mask(log_prob, site["scale"], site["mask"]).sum()
            if name in self._transforms:
                pair = self.position[name], site["value"]
                log_jacobian = self._transforms[name].log_abs_det_jacobian(*pair)
                terms[name] = terms[name] + log_jacobian.sum()
        return terms

    def reported(self) -> dict[str, Array]:
        """Give the latent sites' values, and those of sites computed from them."""
        return {
            name: site["value"]
            for name, site in self.sites.items()
            if name in self._transforms or _is_point_mass(site["fn"])
        }

    def __exit__(self, error_type: Any, *rest: Any) -> None:
        super().__exit__(error_type, *rest)
        if error_type is None:
            for name in self.position.keys() - self._transforms.keys():
                raise _comes_and_goes(name)

    def _pyro_sample(self, site: Message) -> None:
        if site["value"] is None and not site_is_subsample(site):
            free = self._unconstrained(site)
            transform = self._transforms[site["name"]] = biject_to(site["fn"].support)
            site["value"] = transform(free)

    def _pyro_post_sample(self, site: Message) -> None:
        if site_is_subsample(site):
            if len(site["value"]) != site["fn"].size:
                raise _refusals.subsampled(site["name"])
        elif self.sites.setdefault(site["name"], site) is not site:
            raise ValueError(f"the model has two sites named {site['name']!r}")

    def _unconstrained(self, site: Message) -> Array:
        if site["name"] not in self.position:
            raise _comes_and_goes(site["name"])
        return self.position[site["name"]]


class Discover(Constrain):
    """Checks each latent site that it meets, and adds it to `position`, at 0."""

    def __init__(self) -> None:
        super().__init__({})

    def _unconstrained(self, site: Message) -> Array:
        name, prior = site["name"], site["fn"]
        if _is_point_mass(prior):
            raise _refusals.point_mass(name)
        if prior.support.is_discrete:
            raise _refusals.discrete_latent(name)
        try:
            transform = biject_to(prior.support)
        except NotImplementedError:
            raise ValueError(
                f"the support of the latent site {name!r}, {prior.support}, has no"
                " unconstrained coordinates. Use poutine.reparam on it."
            ) from None
        try:  # A distribution tells its dtype and device only through a draw.
            draw = prior(*site["args"], **site["kwargs"])
        except NotImplementedError:
            draw = torch.zeros(prior.shape())
        self.position[name] = draw.new_zeros(transform.inverse_shape(draw.shape))
        return self.position[name]


def _is_point_mass(distribution: Any) -> bool:
    while hasattr(distribution, "base_dist"):
        distribution = distribution.base_dist
    return isinstance(distribution, Delta)


def _comes_and_goes(name: str) -> AnyGaussError:
    # Not a ValueError, which would pass for a position outside the support.
    return AnyGaussError(
        f"the latent site {name!r} is in only one of the position and this run of the"
        " model. A model must sample the same sites every time."
    )
