"""Reading the options that several methods share."""

from __future__ import annotations

import math
from typing import Any

from anygauss import _limits
from anygauss._arguments import count, magnitude
from anygauss._density import checks
from anygauss._inference.finish import Sampling
from anygauss._inference.starts import DEFAULT_JITTER, Spread
from anygauss._methods.prepare import PreparedTarget
from anygauss._optimize.lbfgs import Stopping

_PROPOSAL_ELEMENTS = 2**27
"""The default proposals stay within this many numbers: a gigabyte of doubles."""


def budget(prepared: PreparedTarget, max_evaluations: Any) -> int | None:
    """Read `max_evaluations`, which must at least allow the first calls' checks."""
    if max_evaluations is None:
        return None
    least = 4 * checks.rows_to_check(
        prepared.layout, prepared.rows, prepared.target.batched
    )
    return count("max_evaluations", max_evaluations, max(least, 20))


def sampling(
    prepared: PreparedTarget,
    draws: Any,
    proposals: Any,
    limit: int | None,
    sets: int = 1,
) -> Sampling:
    """Read `draws` and `proposals`. There are 4 for each draw, and enough to judge."""
    draws, dim = count("draws", draws, 0), prepared.layout.dim
    name = "draws" if proposals is None else "proposals"
    if proposals is None:
        proposals = max(min(4 * draws, _PROPOSAL_ELEMENTS // dim), draws, 400)
    proposals = count("proposals", proposals)
    if not draws:
        return Sampling(0, 0)
    _limits.require_rows("draws", sets * draws, dim)
    _limits.require_rows(name, sets * proposals, dim)
    return Sampling(
        draws, proposals if limit is None else min(proposals, limit * 2 // 5)
    )


def spread(
    prepared: PreparedTarget, paths: Any = 1, jitter: Any = DEFAULT_JITTER
) -> Spread | None:
    """Read `paths` and `jitter`, which `starts` overrides. With scouts, at least 8 climb."""
    paths = count("paths", paths)
    result = Spread(paths, magnitude("jitter", jitter, zero=True), max(8 - paths, 4))
    _limits.require_rows("paths", 100 * paths, prepared.layout.dim)
    return None if prepared.argument == "starts" else result


def history(prepared: PreparedTarget, pairs: Any) -> int:
    """Read `history`."""
    pairs = count("history", pairs)
    _limits.require_rows(
        "history", 2 * pairs * prepared.rows, max(prepared.layout.dim, pairs)
    )
    return pairs


def rank(prepared: PreparedTarget, directions: Any) -> int:
    """Read `rank`. One that is larger than the dimension means the dimension."""
    directions = min(count("rank", directions, 0), prepared.layout.dim)
    _limits.require_factorable(f"rank={directions}", directions)
    _limits.require_rows("rank", 16 * directions, prepared.layout.dim)
    return directions


def stopping(prepared: PreparedTarget, max_iterations: Any, tolerance: Any) -> Stopping:
    """Read when to stop. By default, as near the mode as the dtype allows."""
    if tolerance is None:
        tolerance = 4 * math.sqrt(prepared.ops.eps)
    return Stopping(
        count("max_iterations", max_iterations),
        magnitude("tolerance", tolerance, zero=True),
    )


def rows(prepared: PreparedTarget, name: str, value: Any, copies: int) -> int:
    """Read a count of draws, of which each start holds `copies` at once."""
    value = count(name, value)
    _limits.require_rows(name, value * copies * prepared.rows, prepared.layout.dim)
    return value
