"""What a builder finds in a raw download, and the checks that come before the long work."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from egojax.data.camera import Camera
from egojax.data.frames import Frame
from egojax.data.gaze import GazeTrack
from egojax.data.timing import nearest_until
from egojax.data.trackers.pupil import companions
from egojax.data.trackers.reading import read_for_video
from egojax.data.trackers.samples import MOST_SECONDS, GazeOptions
from egojax.data.video import Video
from egojax.errors import UserError

Problems = dict[str, list[str]]
_MOST_LISTED = 12


@dataclasses.dataclass(frozen=True)
class SourceClip:
    """Frames `start` to `stop` of a video at the dataset's rate; by default, all."""

    name: str
    labels: dict[str, Any] = dataclasses.field(default_factory=dict)
    start: int = 0
    stop: int | None = None


@dataclasses.dataclass(frozen=True)
class SourceVideo:
    """A video file, and the clips in it.

    Attributes:
        read_gaze: From the video and its frames' times, a row for each frame.
        fps: The dataset's rate. Unless `retimed`, the video must have it.
        retimed: Whether each moment at that rate takes the nearest frame.
        whole: If not empty, all of the video is stored, and this names its footage.
        camera: The one that recorded it, where that is known.
        image_rate: Frames a second, if `path` is a folder of images.
        reading: Whatever else decides the result of `read_gaze`.
    """

    name: str
    recording: str
    path: Path
    gaze_file: Path
    read_gaze: Callable[[Video, np.ndarray], GazeTrack]
    fps: float
    clips: tuple[SourceClip, ...]
    retimed: bool = False
    whole: str = ""
    camera: Camera | None = None
    image_rate: float | None = None
    reading: str = ""

    @classmethod
    def with_gaze(
        cls, name: str, path: Path, gaze_file: Path, fps: float, clips: Iterable[SourceClip]
    ) -> SourceVideo:
        """Returns a recording of one video, whose gaze is in any format that `read_gaze` knows."""
        gaze = functools.partial(read_for_video, gaze_file, GazeOptions())
        return cls(name, name, path, gaze_file, gaze, fps, tuple(clips))

    def open(self, threads: int = 1) -> Video:
        return Video(self.path, threads, self.image_rate)

    @property
    def gaze_files(self) -> list[Path]:
        return [self.gaze_file, *companions(self.gaze_file)]

    def moments(self, times: Iterable[tuple[float, Any]]) -> Iterator[tuple[range, Any]]:
        """For each frame, the frames at the dataset's rate that it stands for."""
        first = 0
        for time, until, item in nearest_until(times):
            until = time + 0.5 / self.fps if until == math.inf else until
            stop = (
                int(min(until, MOST_SECONDS) * self.fps + 1e-6) + 1 if self.retimed else first + 1
            )
            yield range(first, stop), item
            first = stop

    def length(self, times: Iterable[float]) -> int:
        """In frames at the dataset's rate."""
        return max(span.stop for span, _ in self.moments((time, None) for time in times))

    def stored(self, video: Video) -> Iterator[tuple[list[int], Frame]]:
        """Every frame, with those of its moments that some clip holds."""
        everything = self.whole or any(clip.stop is None for clip in self.clips)
        wanted = self.used(0 if everything else max(clip.stop or 0 for clip in self.clips))
        for moments, frame in self.moments((frame.time, frame) for frame in video):
            yield [m for m in moments if everything or (m < len(wanted) and wanted[m])], frame

    def used(self, length: int) -> np.ndarray:
        mask = np.full(length, bool(self.whole))
        for clip in self.clips:
            mask[clip.start : clip.stop] = True
        return mask

    def past_the_end(self, length: int) -> Problems:
        """A clip that only ends late is shortened."""
        end = f"starts after the video's end, at {length / self.fps:.1f} s"
        return {c.name: [f"{self.path}: {c.name} {end}"] for c in self.clips if c.start >= length}


@dataclasses.dataclass(frozen=True)
class Sources:
    """`Index` explains the fields. A split's name starts with its role, as `train_split1` does."""

    videos: list[SourceVideo]
    splits: dict[str, list[str]]
    classes: dict[str, list[str]]
    origin: str
    footage: dict[str, list[str]]
    generated: bool = False
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)


def survey(videos: list[SourceVideo]) -> tuple[Problems, dict[str, int]]:
    """Messages for each video or clip that cannot be used, and the others' frames to store."""
    problems: Problems = {}
    frames = {}
    for source in videos:
        try:
            video = source.open()
            if not source.retimed and abs(video.fps / source.fps - 1) > 0.02:
                raise UserError(
                    f"{source.path}: is at {video.fps:.4g} fps but its gaze is at {source.fps:g}; "
                    "use the original video"
                )
            if (times := video.times())[-1] > MOST_SECONDS:
                raise UserError(f"{source.path}: is over the limit of 24 hours; cut it into parts")
            source.read_gaze(video, times)
        except UserError as error:
            problems[source.name] = [str(error)]
            if not source.gaze_file.exists() and str(source.gaze_file) not in str(error):
                problems[source.name].append(f"{source.gaze_file}: no such file")
            continue
        length = source.length(times)
        frames[source.name] = int(source.used(length).sum())
        problems |= source.past_the_end(length)
    return problems, frames


def unusable(raw: Path, problems: Problems, report: Path, way_round: str) -> UserError:
    """One error for everything at once. A long list goes to the file `report`."""
    messages = list(dict.fromkeys(itertools.chain(*problems.values())))
    listed = " | ".join(message.removeprefix(f"{raw}/") for message in messages[:_MOST_LISTED])
    if len(messages) > _MOST_LISTED:
        report.write_text("\n".join(messages) + "\n", encoding="utf-8", errors="replace")
        listed += f" | and {len(messages) - _MOST_LISTED} more, all listed in {report}"
    return UserError(
        f"{raw}: {len(messages)} missing or broken file(s) affect {len(problems)} video(s) or "
        f"clip(s); mend them{way_round}: {listed}"
    )
