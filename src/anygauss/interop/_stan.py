"""`from_stan`."""

from __future__ import annotations

import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from anygauss._density.target import Target
from anygauss._errors import import_extra
from anygauss._positions.layout import type_name
from anygauss.interop._stan_target import StanTarget
from anygauss.interop._variables import Variables

_first_texts: dict[Path, bytes] = {}
"""What each program said when this process first loaded it."""


def from_stan(model: Any, data: Any = None) -> tuple[Target, Variables]:
    """Make a NumPy target of a Stan program, and a start for it.

    Positions are dicts of the parameters, with Stan's names and shapes. Draws add the
    transformed parameters, and the generated quantities, which follow the fit's `rng`.
    The density keeps all its constants, and is -inf where the program rejects. A costly
    program runs on all cores if it was built with `STAN_THREADS=true`.

    Args:
        model: A `bridgestan.StanModel`, or the path of a `.stan` file, which BridgeStan
            then compiles with threads, or of a library that it has compiled.
        data: For a path: a dict of numbers and arrays, JSON, or a `.json` file's path.

    Raises:
        TypeError: If `model` is none of those, or is a `StanModel` and `data` is given.
        ValueError: If the program has no parameter, or rejects every start.
        RuntimeError: BridgeStan's, if the program does not compile or refuses the data.
        ImportError: If BridgeStan is not installed.
    """
    bridgestan = import_extra("bridgestan", "stan")
    if isinstance(model, str | os.PathLike):
        model = _load(bridgestan, Path(model), data)
    elif not hasattr(model, "log_density_gradient"):
        raise TypeError(
            "model must be a bridgestan.StanModel or the path of a .stan file, got"
            f" {type_name(model)}. For a CmdStanModel, pass its stan_file."
        )
    elif data is not None:
        raise TypeError("a StanModel already holds its data: leave data out")
    target = StanTarget(model)
    return target, target.find_init()


def _load(bridgestan: Any, path: Path, data: Any) -> Any:
    if path.suffix != ".stan":
        if "{" in str(path):
            raise TypeError("model must be a path: write the program to a .stan file")
        return bridgestan.StanModel(path, data)
    path, text = path.resolve(), path.read_bytes()
    options: dict[str, Any] = {"make_args": ["STAN_THREADS=true"]}
    if path not in _first_texts:
        model = bridgestan.StanModel(path, data, **options)
        _first_texts[path] = text
        return model
    if text == _first_texts[path] and b"#include" not in text:
        return bridgestan.StanModel(path, data, warn=False, **options)
    # A process cannot load a library anew, so an edited program needs a new path.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        options["stanc_args"] = [f"--include-paths={path.parent}"]
        return bridgestan.StanModel(shutil.copy(path, folder), data, **options)
