"""An order of rows in which neighbours in the list are neighbours in space.

Systematic resampling takes rows at even steps along the list. In this order its draws
cover the space evenly too, and so keep more of what the weighted rows know (Gerber,
Chopin and Whiteley 2019).
"""

from __future__ import annotations

import numpy as np

from anygauss._backend.ops import Ops
from anygauss._backend.protocol import Array

MOST_DIMENSIONS = 8
"""Beyond, a row's neighbours share little more than its signs, and little is gained."""

_HALVINGS = 12
"""Of the space. They leave about one of 4000 rows in each cell."""


def along_curve(ops: Ops, rows: Array) -> Array:
    """Give the indices that sort `[n, d]` rows along Morton's curve."""
    xp, dim = ops.xp, rows.shape[1]
    centred = rows - ops.mean(rows, axis=0)
    z = centred / xp.sqrt(ops.mean(centred * centred, axis=0))
    shares = (1 + xp.tanh(0.85 * ops.replace_nonfinite(z))) / 2  # Near a normal's CDF.
    levels = -(-_HALVINGS // dim)
    cells = xp.astype(shares * (2**levels - 0.001), ops.index_dtype)
    # A cell's key interleaves its coordinates' binary digits.
    digits = np.arange(2**levels)[:, None] >> np.arange(levels) & 1
    spaced = ops.array(digits @ 2.0 ** (dim * np.arange(levels)))
    terms = xp.reshape(xp.take(spaced, xp.reshape(cells, (-1,))), cells.shape)
    keys = terms @ ops.array(2.0 ** np.arange(dim))
    return xp.argsort(keys, stable=True)  # So that all libraries break ties alike.
