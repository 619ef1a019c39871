"""Each example runs as its own program, and finds what its data were made from."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"
CLAIMS = {
    "bambi_predict": "np.abs(weights - [23, 100]).max() < 1.5",
    "black_box": "abs(post.draws['phase'].mean() - 3.1) < 0.15 and len(table) == 4",
    "eight_schools": "abs(post.draws['mu'].mean() - 4.4) < 0.5",
    "every_backend": "np.ptp(list(means.values()), axis=0).max() < 0.02",
    "inside_a_library": "hasty.concerns and abs(post.draws['rate'].mean() - 3.5) < 0.1",
    "numpyro_warm_start": "gradients < 8",
    "ode_on_dask": "all(abs(post.draws[k].mean() - truth[k]) < 0.05 for k in truth)",
    "pymc_to_arviz": "ranking.index[0] == 'linear' and abs(predicted.mean() - 11) < 0.4",
    "stan_file": "abs(post.draws['tomorrow'].mean() - 34 / 9) < 0.25",
    "torch_last_layer": "(predicted.mean(0) - (2 * new_x.T).sin())[0, 1:4].norm() < 0.1",
}
RUN = """
import json, runpy, sys
if sys.argv[1].endswith("stan_file.py"):
    from tests.interop import stan_stand_in
    sys.modules["bridgestan"] = stan_stand_in.module()
names = runpy.run_path(sys.argv[1], run_name="__main__")
print(json.dumps([bool(names["post"].reliable), bool(eval(sys.argv[2], names))]))
"""


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda p: p.stem)
def test_it_is_reliable_and_right(path):
    command = [sys.executable, "-c", RUN, path, CLAIMS[path.stem]]
    ran = subprocess.run(command, capture_output=True, text=True, cwd=EXAMPLES.parent)
    assert ran.returncode == 0, ran.stderr
    assert json.loads(ran.stdout.splitlines()[-1]) == [True, True], ran.stdout
