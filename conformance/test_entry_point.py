"""The example backend installs, is found by its entry point, and passes the suite."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.only("strict")

REPOSITORY = Path(__file__).parents[1]
FIT = """
import array_api_strict as xp
import anygauss as ag

for target, init in [
    (lambda x: -((x - 2) ** 2), xp.asarray(0.0)),
    (ag.Target(lambda x: -((x - 2) ** 2), backend="array-api-strict"), 0.0),
]:
    position = ag.map_estimate(target, init).position
    print(position.__array_namespace__().__name__, round(float(position), 4))
"""


def python(*arguments, cwd, site=None):
    paths = filter(None, [site and str(site), os.environ.get("PYTHONPATH")])
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder that holds the example's wheel, unpacked as an installer would."""
    build = pytest.importorskip("hatchling.builders.wheel")
    folder = tmp_path_factory.mktemp("site")
    builder = build.WheelBuilder(str(REPOSITORY / "examples" / "third_party_backend"))
    (wheel,) = builder.build(directory=str(folder), versions=["standard"])
    shutil.unpack_archive(wheel, folder, "zip")
    return folder


def test_is_found_from_an_array_and_from_its_name(lib, site):
    ran = python("-c", FIT, cwd=site, site=site)
    assert ran.stdout.splitlines() == ["array_api_strict 2.0"] * 2, ran.stderr


def conformance(name, site):
    tests = "conformance/protocol/test_structures.py"
    options = "--backend", name, "-v", "-p", "no:cacheprovider"
    return python("-m", "pytest", tests, *options, cwd=REPOSITORY, site=site)


def test_the_suite_runs_on_it_by_its_name(lib, site):
    ran = conformance("array-api-strict", site)
    assert ran.returncode == pytest.ExitCode.OK, ran.stdout + ran.stderr
    for precision in ("float64", "float32"):
        assert f"[array-api-strict-{precision}] PASSED" in ran.stdout


def test_the_suite_refuses_a_backend_that_it_cannot_find(lib, site):
    ran = conformance("misspelt", site)
    assert ran.returncode == pytest.ExitCode.USAGE_ERROR
    assert "array-api-strict" in ran.stderr
