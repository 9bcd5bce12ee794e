"""The index of a prepared dataset: its clips, splits and classes, over one table of frames."""

from __future__ import annotations

import bisect
import dataclasses
from typing import Any

import numpy as np

from egojax.data.camera import Camera
from egojax.data.frames import FrameSize

FORMAT = 2
TRAIN, VALIDATION, TEST = "train", "validation", "test"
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
        signature: What it shows, as `footage.Signature` writes it. Format 1 has none.
        name: Its path in the folder of recordings, with no suffix.
        gaze_file: The name of that file.
        gaze_source: The format and the columns that were read from it.
        tracked: The share of its frames that have gaze.
    """

    first: int
    length: int
    footage: str | None = None
    labels_events: bool = True
    camera: Camera | None = None
    signature: str = ""
    name: str = ""
    recording: str = ""
    gaze_file: str = ""
    gaze_source: str = ""
    tracked: float = 1.0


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
        split_by: `published`, or for recordings `table`, `wearer`, `recording` or `time`.
        wearers: For each of a user's recordings, its wearer, where that is known.
        copies: Pairs of recordings that share footage.
        left_out: For each video in the folder that is no recording, why.
        files: For each video, the stamp and the digest of its file, to notice an edit.
        reader: The version of the readers that its gaze came from.
        pictures: A digest of the stored frames alone, which the folds of a recording share.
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
    split_by: str = "published"
    wearers: dict[str, str] = dataclasses.field(default_factory=dict)
    copies: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    left_out: dict[str, str] = dataclasses.field(default_factory=dict)
    files: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    reader: int = 1
    pictures: str = ""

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

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Index:
        if fields.pop("format") == 1:
            _upgrade(fields)
        fields["clips"] = [Clip(**clip) for clip in fields["clips"]]
        fields["videos"] = [
            StoredVideo(**video | {"camera": (lens := video.get("camera")) and Camera(**lens)})
            for video in fields["videos"]
        ]
        fields["copies"] = [tuple(pair) for pair in fields.get("copies", ())]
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
    fields.update(roles=roles, videos=videos, gap=None, split_by="table" if videos else "published")
