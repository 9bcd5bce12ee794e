"""The index of a prepared dataset: its clips, splits and classes, over one table of frames."""

from __future__ import annotations

import bisect
import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from egojax.data.camera import Camera
from egojax.data.video import FrameSize
from egojax.system.files import read_json, write_json

FORMAT = 2
VERSION = "1.0.0"  # TFDS's, which changes only with the records.
TRAIN, VALIDATION, TEST = "train", "validation", "test"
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
class StoredVideo:
    """A video that is stored whole, as frames `first` to `first + length` of the frame table.

    Attributes:
        footage: Its name in `Index.footage`, or None if format 1 did not record that.
        labels_events: Whether its tracker tells fixations from other gaze.
    """

    first: int
    length: int
    footage: str | None = None
    labels_events: bool = True
    camera: Camera | None = None


@dataclasses.dataclass(frozen=True)
class Index:
    """What a prepared dataset holds.

    Attributes:
        fingerprint: Of the stored frames, gaze, labels, splits and settings.
        origin: Names the footage: the dataset, or the seed that generated it.
        sources: A digest of the raw files, to tell whether preparing again would change anything.
        generated: Whether `egojax synth` made the video.
        splits: Names of clips, those that were skipped included.
        footage: For each recording, names that are the same in any dataset that has it.
        skipped: For each clip that was left out, why.
        roles: For each split, `train`, `validation` or `test`.
        videos: Those that are stored whole, as a user's recordings are, in the table's order.
        gap: If one recording is split in time, the frames between its parts; otherwise None.
    """

    name: str
    fingerprint: str
    origin: str
    sources: str
    generated: bool
    fps: float
    settings: dict[str, Any]
    classes: dict[str, list[str]]
    clips: list[Clip]
    splits: dict[str, list[str]]
    footage: dict[str, list[str]]
    skipped: dict[str, str]
    roles: dict[str, str]
    videos: list[StoredVideo]
    gap: int | None

    @property
    def frames(self) -> int:
        return max(part.first + part.length for part in (*self.clips, *self.videos))  # type: ignore[attr-defined]

    def role(self, split: str) -> str:
        """Returns the split's role. One that has none is held out, as a test split is."""
        return self.roles.get(split, TEST)

    def video_of(self, clip: Clip) -> StoredVideo:
        """Returns the stored video that the clip is cut from, or else the clip as a video."""
        before = bisect.bisect_right(self.videos, clip.first, key=lambda video: video.first)
        return self.videos[before - 1] if before else StoredVideo(clip.first, clip.length)

    def write(self, folder: Path) -> None:
        write_json(folder / INDEX_FILE, {"format": FORMAT, **dataclasses.asdict(self)}, indent=None)

    @classmethod
    def read(cls, folder: Path) -> Index:
        fields = read_json(folder / INDEX_FILE, FORMAT)
        if fields.pop("format") == 1:
            _upgrade(fields)
        fields["clips"] = [Clip(**clip) for clip in fields["clips"]]
        fields["videos"] = [
            StoredVideo(**video | {"camera": (lens := video.get("camera")) and Camera(**lens)})
            for video in fields["videos"]
        ]
        return cls(**fields)


def _upgrade(fields: dict[str, Any]) -> None:
    """Format 1 named a split by its role, and a recording's clips by their video and time."""
    del fields["field_of_view"]
    videos: list[dict[str, int]] = []
    for clip in fields["clips"] if fields["name"] == "recordings" else ():
        if not clip["labels"]:
            if clip["name"].endswith(" at 0.00 s"):
                videos.append({"first": clip["first"], "length": 0})
            videos[-1]["length"] += clip["length"]
    roles = {name: TRAIN if name.startswith(TRAIN) else TEST for name in fields["splits"]}
    fields.update(roles=roles, videos=videos, gap=None)
