"""JAX data that is sharded over devices stays there, and gives the same fit."""

import json
import re

import numpy as np
import pytest

from tests.support import assert_close, run_python

ROWS, DEVICES = 1236, 4

# The number of devices is fixed when JAX starts, hence a process of its own.
PROGRAM = f"""
import json
import jax, jax.numpy as jnp, numpy as np
import anygauss as ag

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", {DEVICES})
jax.config.update("jax_enable_x64", True)

def log_density(beta, x, y):
    logits = x @ beta
    return jnp.sum(y * logits - jnp.logaddexp(0, logits)) - beta @ beta / 2

def fit(x, y):
    return ag.fit(ag.Target(log_density, args=(x, y)), [0, 0], draws=100, rng=0)

def mode(x, y):
    return ag.map_estimate(ag.Target(log_density, args=(x, y)), [0, 0]).position

random = np.random.default_rng(0)
x = random.normal(size=({ROWS}, 2))
y = 1.0 * (x @ [1.0, -1.0] > random.logistic(size={ROWS}))

def sharded(kind):
    mesh = jax.make_mesh(({DEVICES},), ("data",), axis_types=(kind,))
    return mesh, jax.device_put((x, y), jax.NamedSharding(mesh, jax.P("data")))

_, data = sharded(jax.sharding.AxisType.Auto)
program = jax.jit(fit).lower(*data).compile()
report = {{
    "single": jax.jit(fit)(*jax.device_put((x, y))).draws.tolist(),
    "sharded": program(*data).draws.tolist(),
    "program": program.as_text(),
    "modes": [mode(*jax.device_put((x, y))).tolist(), mode(*data).tolist()],
}}
mesh, data = sharded(jax.sharding.AxisType.Explicit)
with jax.set_mesh(mesh):
    report["modes"].append(mode(*data).tolist())
print(json.dumps(report))
"""


@pytest.fixture(scope="module")
def report():
    return json.loads(run_python(PROGRAM))


def test_the_fit_equals_that_on_one_device(report):
    assert_close(np.array(report["sharded"]), np.array(report["single"]), 1e-6)


def test_the_mode_is_the_same_for_automatic_and_explicit_sharding(report):
    single, *sharded = np.array(report["modes"])
    assert_close(sharded, [single, single], 1e-7)


def test_no_device_holds_all_the_data(report):
    shapes = re.findall(r"\b[a-z]+\d*\[([\d,]+)\]", report["program"])
    lengths = {int(length) for shape in shapes for length in shape.split(",")}
    assert ROWS // DEVICES in lengths
    assert ROWS not in lengths
    assert "all-reduce" in report["program"]
