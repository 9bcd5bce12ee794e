"""The index of a prepared dataset: its clips, splits and classes, over one table of frames."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from egojax.data.video import FrameSize
from egojax.system.files import read_json, write_json

FORMAT = 1
VERSION = f"{FORMAT}.0.0"
INDEX_FILE, GAZE_FILE, FRAMES_SPLIT = "index.json", "gaze.npy", "frames"
GAZE_ROW = np.dtype([("position", "<f4", 2), ("event", "u1")])


@dataclasses.dataclass(frozen=True)
class Clip:
    """Frames `first` to `first + length` of the frame table, and of the gaze table.

    Clips may overlap. `labels` is empty, or has an `action` and perhaps a `verb` and `nouns`.
    """

    name: str
    recording: str
    first: int
    length: int
    width: int
    height: int
    pixel_aspect: float
    labels: dict[str, Any]

    @property
    def size(self) -> FrameSize:
        return FrameSize(self.width, self.height, self.pixel_aspect)


@dataclasses.dataclass(frozen=True)
class Index:
    """
    Attributes:
        fingerprint: Of the stored frames, gaze, labels, splits and settings.
        origin: Names the footage: the dataset, or the seed that generated it.
        sources: A digest of the raw files, to tell whether preparing again would change anything.
        generated: Whether `egojax synth` made the video.
        field_of_view: Horizontal, in degrees, where it is known.
        splits: Names of clips, those that were skipped included.
        footage: For each recording, names that are the same in any dataset that has it.
        skipped: For each clip that was left out, why.
    """

    name: str
    fingerprint: str
    origin: str
    sources: str
    generated: bool
    fps: float
    field_of_view: float | None
    settings: dict[str, Any]
    classes: dict[str, list[str]]
    clips: list[Clip]
    splits: dict[str, list[str]]
    footage: dict[str, list[str]]
    skipped: dict[str, str]

    @property
    def frames(self) -> int:
        return max(clip.first + clip.length for clip in self.clips)

    def write(self, folder: Path) -> None:
        write_json(folder / INDEX_FILE, {"format": FORMAT, **dataclasses.asdict(self)}, indent=None)

    @classmethod
    def read(cls, folder: Path) -> Index:
        fields = read_json(folder / INDEX_FILE, FORMAT)
        del fields["format"]
        fields["clips"] = [Clip(**clip) for clip in fields["clips"]]
        return cls(**fields)
