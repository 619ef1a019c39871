"""Compiling posteriordb's programs against BridgeStan, with conda-forge's CmdStan."""

from __future__ import annotations

import os
import subprocess
import zipfile
from pathlib import Path
from typing import Any

CACHE = Path(os.environ.get("STAN_CACHE", Path.home() / ".cache" / "anygauss-stan"))

_OPTIONS = """
    -std=c++17 -O1 -w -pthread -fPIC -fvisibility=hidden -D_REENTRANT -DSTAN_THREADS
    -DBRIDGESTAN_EXPORT -DTBB_INTERFACE_NEW -DBOOST_DISABLE_ASSERTS
"""
_HEADERS = """
    src lib/rapidjson* lib/stan_math lib/stan_math/lib/eigen_* lib/stan_math/lib/boost_*
    lib/stan_math/lib/sundials_*/include lib/stan_math/lib/sundials_*/src/sundials
"""


def load(name: str, folder: Path) -> Any:
    """Give the `bridgestan.StanModel` of the posterior `<data>-<program>`."""
    import bridgestan

    return bridgestan.StanModel(library(name, folder), data(name, folder), warn=False)


def data(name: str, folder: Path) -> str:
    """Read a posterior's data, as JSON."""
    archive = folder / "posteriordb/data/data" / f"{name.partition('-')[0]}.json.zip"
    return zipfile.Path(archive, archive.stem).read_text(encoding="utf-8")


def library(name: str, folder: Path) -> Path:
    """Give a posterior's compiled program, building it the first time."""
    program = name.partition("-")[2]
    if not (CACHE / f"{program}.so").exists():
        _compile(program, folder.resolve())
    return CACHE / f"{program}.so"


def _compile(program: str, folder: Path) -> None:
    """Build one program, in about 20 s. All share a precompiled header and the bridge."""
    prefix = Path(os.environ["STAN_PREFIX"])
    cmdstan, libraries = prefix / "bin" / "cmdstan", prefix / "lib"
    headers = [h for each in _HEADERS.split() for h in (cmdstan / "stan").glob(each)]
    compiler = [
        next(prefix.glob("bin/*-conda-linux-gnu-g++")),
        *_OPTIONS.split(),
        *(f"-I{path}" for path in (prefix / "include", *headers)),
    ]
    source = folder / "posteriordb" / "models" / "stan" / f"{program}.stan"
    bridge = folder / "stan" / "bridgestan" / "bridgestan.cpp"
    steps = {
        "stan.hpp.gch": [*compiler, "-x", "c++-header", "stan.hpp"],
        "bridge.o": [*compiler, "-c", bridge],
        f"{program}.so": [
            *(*compiler, "-include", "stan.hpp", "-shared", f"{program}.cpp"),
            *("bridge.o", f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-ltbb"),
        ],
    }
    CACHE.mkdir(parents=True, exist_ok=True)
    (CACHE / "stan.hpp").write_text("#include <stan/model/model_header.hpp>\n")
    stanc = [cmdstan / "bin" / "stanc", "--name=m", f"--o={program}.cpp", source]
    subprocess.run(stanc, cwd=CACHE, check=True)
    for product, command in steps.items():
        if not (CACHE / product).exists():
            subprocess.run([*command, "-o", product], cwd=CACHE, check=True)
