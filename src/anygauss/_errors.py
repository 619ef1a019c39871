"""Errors, warnings and status codes."""

import os
import sys
import warnings
from enum import IntEnum
from importlib import import_module
from types import FrameType, ModuleType


class AnyGaussError(Exception):
    """A method ran, and has no result to give."""


class NoApproximationError(AnyGaussError):
    """Every path failed, or no proposal has positive density."""


class NotPositiveDefiniteError(AnyGaussError):
    """The density does not curve downwards in every direction at the mode."""


class UnreliableWarning(UserWarning):
    """The draws should not be taken for the posterior."""


class ConvergenceWarning(UserWarning):
    """The optimiser stopped before it reached a mode."""


class Status(IntEnum):
    """How a path, or a whole method, ended."""

    CONVERGED = 0
    """At a mode. For ADVI and for a whole method: it ran to its end."""
    MAX_ITERATIONS = 1
    """Still climbing at `max_iterations`."""
    STALLED = 2
    """No step raises the density, though this is no mode."""
    DIVERGED = 3
    """The position grew without bound."""
    FLAT = 4
    """The gradient vanishes, but the density does not fall on both sides."""
    INVALID_START = 5
    """The density or its gradient is not finite at the start."""
    INVALID_TARGET = 6
    """The density is random, mixes its rows, or disagrees with its gradient."""
    NOT_POSITIVE_DEFINITE = 7
    """The Hessian at the mode has a flat or upward direction."""
    NO_APPROXIMATION = 8
    """No Gaussian was found, or none of its draws has positive density."""
    MAX_EVALUATIONS = 9
    """Still climbing when `max_evaluations` ran out."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the first line outside this package."""
    package = os.path.dirname(__file__) + os.sep
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or raise `ImportError` with its install command."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"this needs {error.name}: run `pip install 'anygauss[{extra}]'`"
        ) from error
