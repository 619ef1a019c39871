"""What races what, on which targets, and on what terms."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

from benchmarks.common.problems import Chain, Logistic, ManyLogistics, Regression
from benchmarks.common.timing import Task

TARGETS: dict[str, Callable[[], Any]] = {
    "small": partial(Regression, 10, rows=100),
    "medium": partial(Logistic, 100, rows=1000),
    "large": partial(Chain, 2000),
    "huge": partial(Chain, 100_000),
    "many": partial(ManyLogistics, 1000),
}
USUAL = ("small", "medium", "large")

# A builder in this package, as `module.function`, then its arguments after the
# problem. Naming it, rather than importing it, keeps each worker to one library.
Side = tuple[str, ...]


class Race(NamedTuple):
    """Our method and its peer.

    Attributes:
        terms: Where the two sides' terms differ, or might be thought to.
        first_call: Whether the first call is the one timed, or the later ones.
        score: The name of the problem's method that gives a result's error.
    """

    ours: Side
    peer_name: str
    peer: Side | None
    terms: str
    targets: tuple[str, ...] = USUAL
    first_call: bool = False
    score: str = "draws_error"


def build(target: str, builder: str, *args: object) -> Task:
    """Make one side's task, in its worker."""
    module, _, function = builder.rpartition(".")
    make = getattr(import_module(f"{__package__}.{module}"), function)
    return make(TARGETS[target](), *args)


_OWN_STOP = "Each side stops its paths by its own default rule."
_TUNED = "The peer's tolerance is tuned, untimed, to come within twice our error."
_BOTH_JIT = "Both are under jax.jit."
_POOLED = (
    "Both take the same number of one-draw steps. Ours pools ten into each call of the"
    " density, and also tries step sizes and climbs to the mode."
)

RACES = {
    "pathfinder-jax-first": Race(
        ("ours.pathfinder", "jax"),
        "BlackJAX",
        ("peers.blackjax.pathfinder",),
        f"Ours is a plain call, and BlackJAX's is under one jax.jit. {_OWN_STOP}",
        first_call=True,
    ),
    "pathfinder-jax": Race(
        ("ours.pathfinder", "jax.jit"),
        "BlackJAX",
        ("peers.blackjax.pathfinder",),
        f"{_BOTH_JIT} {_OWN_STOP}",
    ),
    "pathfinder-numpy": Race(
        ("ours.pathfinder", "numpy"),
        "pymc-extras",
        ("peers.pymc.pathfinder",),
        "Ours has a gradient written in NumPy. The peer's is compiled by Numba, and"
        f" none of its compiling is timed. {_OWN_STOP}",
    ),
    "advi-jax": Race(
        ("ours.advi", "jax.jit"),
        "NumPyro",
        ("peers.numpyro.advi",),
        f"{_BOTH_JIT} {_POOLED}",
    ),
    "advi-torch": Race(
        ("ours.advi", "torch"),
        "Pyro",
        ("peers.pyro.advi",),
        "Pyro has no validation, and its ELBO is traced by torch.jit; ours is eager."
        f" {_POOLED}",
    ),
    "map-numpy": Race(
        ("ours.map_estimate", "numpy"),
        "SciPy",
        ("peers.scipy.map_estimate",),
        _TUNED,
        targets=(*USUAL, "huge"),
        score="mode_error",
    ),
    "map-torch": Race(
        ("ours.map_estimate", "torch"),
        "torch.optim",
        ("peers.torch.map_estimate",),
        _TUNED,
        score="mode_error",
    ),
    "map-jax": Race(
        ("ours.map_estimate", "jax.jit"),
        "Optax",
        ("peers.optax.map_estimate",),
        f"{_BOTH_JIT} {_TUNED}",
        score="mode_error",
    ),
    "many-jax": Race(
        ("ours.fit_many", "jax"),
        "BlackJAX",
        ("peers.blackjax.pathfinder_many",),
        "Ours is a plain call of fit_many. The peer is Pathfinder, under one jax.jit.",
        targets=("many",),
    ),
    "many-torch": Race(
        ("ours.fit_many", "torch"),
        "a loop over fit",
        ("ours.fit_loop", "torch"),
        "The loop is timed on 20 data sets, and scaled to 1000.",
        targets=("many",),
    ),
    "fit-memory": Race(
        ("ours.fit", "numpy"),
        "none",
        None,
        "NumPy, with a gradient. The 1000 draws alone take 763 MB.",
        targets=("huge",),
        first_call=True,
    ),
}
