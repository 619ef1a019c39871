"""Markdown tables, and the formats of the figures in them."""

from __future__ import annotations

import math
import os
import platform
from collections.abc import Iterable
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from statistics import geometric_mean

MISSING = "-"


def print_header(*titles: str) -> None:
    """Start a table, whose rows can then be printed as they are measured."""
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def figure(value: float | None) -> str:
    """Format a number to three digits, and large ones in full."""
    if value is None or math.isnan(value):
        return MISSING
    if 0 < abs(value) < 1e-3:
        return f"{value:.1e}"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def duration(seconds: float | None) -> str:
    if seconds is None or math.isnan(seconds):
        return MISSING
    if seconds < 1e-3:
        return f"{figure(seconds * 1e6)} µs"
    return f"{figure(seconds * 1e3)} ms" if seconds < 1 else f"{figure(seconds)} s"


def ratio(top: float | None, bottom: float | None) -> float | None:
    return top / bottom if top and bottom else None


def mean_ratio(ratios: Iterable[float | None]) -> float | None:
    """Take the geometric mean of the ratios that were measured."""
    known = [value for value in ratios if value and math.isfinite(value)]
    return geometric_mean(known) if known else None


def print_machine(*packages: str) -> None:
    """Say what was timed on, with the versions of those packages that are installed."""
    info, processor = Path("/proc/cpuinfo"), platform.machine()
    for line in info.read_text().splitlines() if info.exists() else ():
        if line.startswith("model name"):
            processor = line.partition(":")[2].strip()
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count()
    parts = [processor, f"{cores} cores", f"Python {platform.python_version()}"]
    for package in ("numpy", *packages):
        with suppress(metadata.PackageNotFoundError):
            parts.append(f"{package} {metadata.version(package)}")
    print(f"\n{', '.join(parts)}")
