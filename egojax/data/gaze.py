"""Gaze for each frame of a video: what every reader yields."""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int, UInt8


class Event(enum.IntEnum):
    """Prepared datasets store these numbers."""

    UNTRACKED = 0
    FIXATION = 1
    SACCADE = 2
    UNKNOWN = 3


@dataclasses.dataclass(frozen=True)
class GazeTrack:
    """Positions are (x, y) from the top-left corner, 0..1 inside the frame, NaN if untracked.

    Attributes:
        part_of_labelled: For a part of a recording, whether the whole has events.
        source: The format and the columns that it was read from, in a few words.
    """

    position: Float[np.ndarray, "frames 2"]
    event: UInt8[np.ndarray, "frames"]
    part_of_labelled: bool = False
    source: str = ""

    @classmethod
    def untracked(cls, frames: int) -> GazeTrack:
        return cls(np.full((frames, 2), np.nan), np.full(frames, Event.UNTRACKED, np.uint8))

    def __len__(self) -> int:
        return len(self.event)

    def at(self, frames: Int[np.ndarray, "chosen"]) -> GazeTrack:
        """Frames before the start or past the end are untracked."""
        chosen = GazeTrack.untracked(len(frames))
        known = (frames >= 0) & (frames < len(self))
        chosen.position[known] = self.position[frames[known]]
        chosen.event[known] = self.event[frames[known]]
        return dataclasses.replace(chosen, part_of_labelled=self.labels_events, source=self.source)

    @property
    def tracked(self) -> Bool[np.ndarray, "frames"]:
        return self.event != Event.UNTRACKED

    @property
    def in_frame(self) -> Bool[np.ndarray, "frames"]:
        return np.asarray(((self.position >= 0) & (self.position < 1)).all(-1))

    @functools.cached_property
    def labels_events(self) -> bool:
        """Whether the source tells fixations from other gaze."""
        return self.part_of_labelled or bool(
            np.isin(self.event, [Event.FIXATION, Event.SACCADE]).any()
        )

    @property
    def scored(self) -> Bool[np.ndarray, "frames"]:
        """The fixations, or all tracked frames of a source that labels no events."""
        return self.event == Event.FIXATION if self.labels_events else self.tracked

    def types(self) -> list[str]:
        """Each frame's event in words, or `out_of_frame`."""
        names = np.array([event.name.lower() for event in Event])[self.event]
        return np.where(self.tracked & ~self.in_frame, "out_of_frame", names).tolist()

    def csv_lines(self) -> Iterator[str]:
        yield "frame,x,y,type\n"
        for frame, ((x, y), kind) in enumerate(
            zip(self.position.tolist(), self.types(), strict=True)
        ):
            yield (
                f"{frame},,,{kind}\n"
                if kind == "untracked"
                else f"{frame},{x:.6f},{y:.6f},{kind}\n"
            )
