"""`from_numpyro`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from anygauss._density.target import Target
from anygauss._errors import import_extra
from anygauss.interop._variables import Variables


def from_numpyro(
    model: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> tuple[Target, Variables]:
    """Make a JAX target of `model(*args, **kwargs)`, and a start for it.

    Positions are dicts of the latent sites, as the model samples them. Draws add the
    deterministic sites. `param` sites keep their values, and circular sites are angles.

    The arguments, keywords last, become `target.args`. One whose values the model reads
    or edits in Python, as in `len(set(group))`, is left out and compiled in; each run
    of the model gets its own copy of it.

    Raises:
        ValueError: Naming a discrete or Delta latent, a subsampled plate, a site with
            an `obs_mask`, or one whose density or gradient is nowhere finite.
        ImportError: If NumPyro is not installed.
    """
    import_extra("numpyro", "numpyro")
    from anygauss.interop._numpyro_target import NumPyroTarget

    target = NumPyroTarget(model, dict(enumerate(args)) | kwargs)
    return target, dict(target.init)
