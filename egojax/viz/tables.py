"""`gaze.csv` and `actions.csv`, written a row at a time."""

from __future__ import annotations

import contextlib
import csv
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from egojax.inference.prediction import Action, Gaze

_RANKS = 5


@contextlib.contextmanager
def _table(path: Path, header: list[str]) -> Iterator[Callable[[list[Any]], Any]]:
    with path.open("w", encoding="utf-8", newline="") as file:
        add = csv.writer(file, lineterminator="\n").writerow
        add(header)
        yield add


@contextlib.contextmanager
def gaze_table(path: Path) -> Iterator[Callable[[Gaze], Any]]:
    with _table(path, ["frame", "time", "x", "y", "confidence"]) as add:
        yield lambda g: add(
            [g.frame, f"{g.time:.6f}", f"{g.x:.2f}", f"{g.y:.2f}", f"{g.confidence:.4f}"]
        )


@contextlib.contextmanager
def action_table(path: Path, classes: Sequence[str]) -> Iterator[Callable[[Action], Any]]:
    suffixes = ["", *(f"_{rank}" for rank in range(2, min(_RANKS, len(classes)) + 1))]
    header = [name + suffix for suffix in suffixes for name in ("action", "probability")]

    def row(action: Action) -> list[str]:
        cells = [f"{action.start:.6f}", f"{action.end:.6f}"]
        for i in action.ranking[:_RANKS]:
            cells += [as_text(classes[i]), f"{action.probabilities[i]:.4f}"]
        return cells

    with _table(path, ["start", "end", *header]) as add:
        yield lambda action: add(row(action))


def as_text(cell: str) -> str:
    """Keeps a spreadsheet from running a name as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
