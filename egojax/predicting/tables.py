"""`gaze.csv` and `actions.csv`, written a row at a time."""

from __future__ import annotations

import contextlib
import csv
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from egojax.data.frames import FrameSize
from egojax.data.gaze import GazeTrack
from egojax.data.text import as_text
from egojax.inference.prediction import Action, Gaze

_RANKS = 5


@contextlib.contextmanager
def _table(path: Path, header: list[str]) -> Iterator[Callable[[list[Any]], Any]]:
    with path.open("w", encoding="utf-8", newline="") as file:
        add = csv.writer(file, lineterminator="\n").writerow
        add(header)
        yield add


@contextlib.contextmanager
def gaze_table(
    path: Path, recorded: GazeTrack | None, size: FrameSize, horizon: float = 0.0
) -> Iterator[Callable[[Gaze], Any]]:
    types = recorded.types() if recorded else []

    def row(g: Gaze) -> list[Any]:
        cells = [g.frame, f"{g.time:.6f}", f"{g.x:.2f}", f"{g.y:.2f}", f"{g.confidence:.4f}"]
        cells += [f"{g.time + horizon:.6f}"] if horizon else []
        if not recorded:
            return cells
        if g.frame >= len(types) or types[g.frame] == "untracked":
            return [*cells, "", "", "untracked"]
        x, y = recorded.position[g.frame] * (size.width, size.height)
        return [*cells, f"{x:.2f}", f"{y:.2f}", types[g.frame]]

    more = ["target_time"] if horizon else []
    more += ["recorded_x", "recorded_y", "recorded_type"] if recorded else []
    with _table(path, ["frame", "time", "x", "y", "confidence", *more]) as add:
        yield lambda gaze: add(row(gaze))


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
