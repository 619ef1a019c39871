"""The speed benchmark's tables, and its JSON record."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib import metadata
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from benchmarks.common import tables
from benchmarks.common.tables import duration, figure, ratio
from benchmarks.speed.race import SIDES, Result, Row

PACKAGES = (
    *("anygauss", "numpy", "scipy", "torch", "jax", "blackjax", "optax"),
    *("numpyro", "pyro-ppl", "pymc-extras", "arviz"),
)


@dataclass(frozen=True)
class Record:
    """A run's rows, and the hardware and versions that gave them."""

    machine: str
    rows: list[Row]

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path: Path) -> Record:
        raw = json.loads(path.read_text(encoding="utf-8"))
        rows = [Row(**r | {s: Result(**r[s]) for s in SIDES}) for r in raw["rows"]]
        return cls(raw["machine"], rows)


def machine() -> str:
    versions = []
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{package} {metadata.version(package)}")
    return f"{tables.hardware()}; {', '.join(versions)}"


def print_later_calls(rows: Iterable[Row]) -> None:
    """Print each row as it arrives."""
    tables.print_header(
        *("later calls", "target", "peer", "ours", "peer's", "peer / ours"),
        *("limit", "ours / limit", "our error", "peer's error"),
    )
    for row in rows:
        ours, peer, limit = row.ours, row.peer, row.limit
        tables.print_row(
            *(row.comparison, row.size, row.peer_name),
            *(duration(ours.later), duration(peer.later)),
            figure(ratio(peer.later, ours.later)),
            *(duration(limit.later), figure(ratio(ours.later, limit.later))),
            *(figure(ours.error), figure(peer.error)),
        )


def print_first_calls(rows: Sequence[Row]) -> None:
    tables.print_header(
        *("first call", "target", "peer", "ours", "peer's", "peer / ours"),
        *("our peak MB", "peer's peak MB"),
    )
    for row in rows:
        ours, peer = row.ours, row.peer
        tables.print_row(
            *(row.comparison, row.size, row.peer_name),
            *(duration(ours.first), duration(peer.first)),
            figure(ratio(peer.first, ours.first)),
            *(figure(ours.megabytes), figure(peer.megabytes)),
        )


def print_means(rows: Sequence[Row]) -> None:
    tables.print_header(
        *("geometric means", "peer", "peer / ours", "worst"),
        *("peer / ours, first call", "ours / limit"),
    )
    for names, grouped in groupby(rows, attrgetter("comparison", "peer_name")):
        group = list(grouped)
        later = [ratio(row.peer.later, row.ours.later) for row in group]
        first = [ratio(row.peer.first, row.ours.first) for row in group]
        limit = [ratio(row.ours.later, row.limit.later) for row in group]
        tables.print_row(
            *names,
            figure(tables.mean_ratio(later)),
            figure(min(filter(None, later), default=None)),
            *(figure(tables.mean_ratio(ratios)) for ratios in (first, limit)),
        )


def print_notes(record: Record) -> None:
    print(f"\n{record.machine}\n")
    for row in record.rows:
        for side in SIDES:
            if note := getattr(row, side).note:
                print(f"- {row.comparison}, {row.size}, {side}: {note}")
