"""Tobii Pro Glasses 2 (`livedata.json.gz`) and 3 (`gazedata.gz`): JSON lines."""

from __future__ import annotations

import dataclasses
import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from egojax.data.gaze import GazeTrack
from egojax.data.trackers.samples import SECOND, Scene, by_time, track_of
from egojax.errors import UserError, first_line

if TYPE_CHECKING:
    from jaxtyping import Float

_POINT = pa.list_(pa.float64())
_FIELDS = pa.schema(
    {
        **{"ts": pa.float64(), "s": pa.int64(), "gp": _POINT, "vts": pa.float64()},
        **{"type": pa.string(), "timestamp": pa.float64(), "data": pa.struct({"gaze2d": _POINT})},
    }
)
# Glasses 2 tie their two clocks together twice a second, always within a millisecond or so.
_MOST_DRIFT = 0.05


def is_tobii(text: bytes) -> bool:
    return bool(re.search(rb'"(gaze2d|gp|vts)"\s*:|"type"\s*:\s*"gaze"', text))


def read_tobii(path: Path, text: bytes, scene: Scene) -> GazeTrack:
    options = pyarrow.json.ParseOptions(_FIELDS, unexpected_field_behavior="ignore")
    try:
        table = pyarrow.json.read_json(pa.BufferReader(text), parse_options=options)
    except pa.ArrowInvalid as error:
        raise UserError(f"{path}: damaged ({first_line(error)}); copy it again") from None
    if len(rows := table.filter(pc.equal(table["type"], "gaze"))):
        seconds = rows["timestamp"].to_numpy()
        samples = track_of(_points(path, pc.struct_field(rows["data"], "gaze2d")))
        source, unit = "3; fields gaze2d, timestamp", "s"
        if (
            scene.options.start is None
        ):  # They count from the container's 0, before the first frame.
            seconds = seconds - scene.start
    elif len(rows := table.filter(pc.is_valid(table["gp"]))):
        offsets = pc.subtract(table["ts"], table["vts"]).drop_null().to_numpy() / 1e6
        if not len(offsets) or np.abs(offsets[0] - np.median(offsets)) > _MOST_DRIFT:
            raise UserError(
                f"{path}: has no sound `vts` line to tie it to its video; copy it again"
            )
        seconds = rows["ts"].to_numpy() / 1e6 - offsets[0]
        samples = track_of(_points(path, rows["gp"]), rows["s"].to_numpy() == 0)
        source, unit = "2; fields gp, s, ts, vts", "us"
    else:
        raise UserError(f"{path}: holds no gaze; of Tobii's files, give gazedata or livedata.json")
    if not (np.abs(seconds) < 1e9).all():
        raise UserError(f"{path}: a sample's time is missing or impossible; copy the file again")
    scene.options.require_agreement(
        path, units="fractions", origin="top-left", time_unit=unit, size=None, columns=None
    )
    times = np.round(seconds * SECOND).astype(np.int64) - scene.options.start_in(SECOND)
    track = by_time(path, samples, times, scene)
    return dataclasses.replace(track, source=f"Tobii Pro Glasses {source}")


def _points(path: Path, column: pa.ChunkedArray) -> Float[np.ndarray, "rows 2"]:
    present, points = pc.is_valid(column).to_numpy(), np.full((len(column), 2), np.nan)
    if (pc.list_value_length(column.drop_null()).to_numpy() != 2).any():
        raise UserError(f"{path}: a gaze point is not two numbers; copy the file again")
    points[present] = pc.list_flatten(column).to_numpy().reshape(-1, 2)
    return points
