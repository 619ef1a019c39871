"""`from_pyro`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from anygauss._density.target import Target
from anygauss._errors import import_extra
from anygauss.interop._variables import Variables


def from_pyro(
    model: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> tuple[Target, Variables]:
    """Make a Torch target of `model(*args, **kwargs)`, and a start for it.

    Positions are dicts of the latent sites, as the model samples them, in the priors'
    dtype. Draws add the deterministic sites. `param` sites keep their values, and von
    Mises sites are angles. The arguments, keywords last, become `target.args`.

    Neither this nor a fit changes the param store or Torch's random state. Fits in
    several threads take turns to run their models, since Pyro has one handler stack.

    Raises:
        ValueError: Naming a discrete or Delta latent, a subsampled plate, a site with
            an `obs_mask`, or one whose density is random or nowhere finite.
        ImportError: If Pyro is not installed.
    """
    import_extra("pyro", "pyro")
    from anygauss.interop._pyro_target import PyroTarget

    target = PyroTarget(model, args, kwargs)
    return target, target.find_init()
