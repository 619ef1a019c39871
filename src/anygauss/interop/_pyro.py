"""`from_pyro`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from anygauss._backend.protocol import Array
from anygauss._density.target import Target
from anygauss._errors import import_extra


def from_pyro(
    model: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> tuple[Target, dict[str, Array]]:
    """Make a Torch target of `model(*args, **kwargs)`, and a start for it.

    Positions are dicts of Pyro's own unconstrained latent sites, in the priors' dtype.
    Draws are the constrained sites and the deterministic ones. `param` sites keep their
    values. The arguments, keywords last, become `target.args`.

    Neither this nor a fit changes the param store or Torch's random state.

    Raises:
        ValueError: Naming a discrete or Delta latent, a subsampled plate, a site with
            an `obs_mask`, or one whose density is random or nowhere finite.
        ImportError: If Pyro is not installed.
    """
    import_extra("pyro", "pyro")
    from anygauss.interop._pyro_model import BoundModel

    bound, data = BoundModel(model, tuple(kwargs)), (*args, *kwargs.values())
    target = Target(bound.log_density, args=data, postprocess=bound.report)
    return target, bound.find_start(*data)
