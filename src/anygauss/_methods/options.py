"""Reading the options that several methods share."""

from __future__ import annotations

import math
from typing import Any

from anygauss import _limits
from anygauss._arguments import count, magnitude
from anygauss._inference.finish import Sampling
from anygauss._inference.starts import Spread
from anygauss._methods.launch import Launch
from anygauss._optimize.lbfgs import Stopping


def sampling(launch: Launch, draws: Any, proposals: Any, sets: int = 1) -> Sampling:
    """Read `draws` and `proposals`. There are 4 for each draw, and enough to judge."""
    draws = count("draws", draws, 0)
    name = "draws" if proposals is None else "proposals"
    proposals = (
        max(4 * draws, 400) if proposals is None else count("proposals", proposals)
    )
    if not draws:
        return Sampling(0, 0)
    _limits.require_rows("draws", sets * draws, launch.layout.dim)
    _limits.require_rows(name, sets * proposals, launch.layout.dim)
    return Sampling(draws, proposals)


def spread(launch: Launch, paths: Any, jitter: Any) -> Spread | None:
    """Read `paths` and `jitter`, which `starts` overrides."""
    result = Spread(count("paths", paths), magnitude("jitter", jitter, zero=True))
    _limits.require_rows("paths", 100 * result.paths, launch.layout.dim)
    return None if launch.argument == "starts" else result


def history(launch: Launch, pairs: Any) -> int:
    """Read `history`."""
    pairs = count("history", pairs)
    _limits.require_rows(
        "history", 2 * pairs * launch.rows, max(launch.layout.dim, pairs)
    )
    return pairs


def rank(launch: Launch, directions: Any) -> int:
    """Read `rank`. One that is larger than the dimension means the dimension."""
    directions = min(count("rank", directions, 0), launch.layout.dim)
    _limits.require_factorable(f"rank={directions}", directions)
    _limits.require_rows("rank", 16 * directions, launch.layout.dim)
    return directions


def stopping(launch: Launch, max_iterations: Any, tolerance: Any) -> Stopping:
    """Read when to stop. By default, as near the mode as the dtype allows."""
    if tolerance is None:
        tolerance = 4 * math.sqrt(launch.ops.eps)
    return Stopping(
        count("max_iterations", max_iterations),
        magnitude("tolerance", tolerance, zero=True),
    )


def rows(launch: Launch, name: str, value: Any, copies: int) -> int:
    """Read a count of draws, of which each start holds `copies` at once."""
    value = count(name, value)
    _limits.require_rows(name, value * copies * launch.rows, launch.layout.dim)
    return value
