"""The gaze files of Ego4D."""

from __future__ import annotations

import dataclasses

import numpy as np

from egojax.data.gaze import Event, GazeTrack
from egojax.data.tables import Header
from egojax.data.trackers.samples import (
    SECOND,
    Scene,
    by_time,
    described,
    from_bottom_left,
    read_samples,
    track_of,
)

FPS = 30.0
TIME = "canonical timestamp s"
_SIZE, _SACCADE_PIXELS = (1088, 1080), 40


def read_ego4d(header: Header, scene: Scene) -> GazeTrack:
    """They label no events. As in GLC, a long move from the frame before is a saccade."""
    scene.options.require_agreement(
        header.path, units="fractions", origin="bottom-left", time_unit="s", size=None
    )
    table = read_samples(header, *(names := ("norm pos x", "norm pos y", TIME)))
    position = np.stack([table.numbers(f"norm pos {axis}", optional=True) for axis in "xy"], 1)
    seconds = table.numbers(TIME)
    table.require(np.abs(seconds) < 1e9, TIME, "which is too large")
    times = np.round(seconds * SECOND).astype(np.int64) - scene.options.start_in(SECOND)
    scene = dataclasses.replace(scene, fps=scene.fps or FPS)
    track = by_time(header.path, track_of(from_bottom_left(position)), times, scene)
    moves = np.hypot(*(np.diff(track.position, axis=0, prepend=np.nan) * _SIZE).T)
    events = np.where(moves > _SACCADE_PIXELS, Event.SACCADE, Event.FIXATION)
    return described(track_of(track.position, track.tracked, events), "Ego4D", header, *names)
