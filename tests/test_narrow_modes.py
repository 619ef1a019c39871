"""`fit` finds a narrow mode whose basin few paths from around the start fall into."""

import numpy as np
import pytest

import anygauss as ag
from tests.support import may_be_unreliable

DIM, SHARE, SD, DISTANCE = 10, 0.4, 0.45, 3.5


def wide_and_narrow(x):
    offsets = x - DISTANCE * np.eye(DIM)[0]
    wide = np.log(1 - SHARE) - np.vecdot(x + 0.3, x + 0.3) / 2
    narrow = np.log(SHARE / SD**DIM) - np.vecdot(offsets, offsets) / (2 * SD**2)
    return np.logaddexp(wide, narrow)


@may_be_unreliable
@pytest.mark.parametrize("seed", range(10))
def test_it_keeps_its_mass(seed):
    post = ag.fit(ag.Target(wide_and_narrow, batched=True), np.zeros(DIM), rng=seed)
    expected = SHARE * DISTANCE - (1 - SHARE) * 0.3
    assert post.draws[:, 0].mean() == pytest.approx(expected, abs=0.3)
