"""What a builder finds in a raw download, and the checks that come before the long work."""

from __future__ import annotations

import dataclasses
import itertools
from pathlib import Path
from typing import Any

from egojax.data.gaze import GazeTrack
from egojax.data.video import Video
from egojax.errors import UserError

_MOST_LISTED = 12


@dataclasses.dataclass(frozen=True)
class SourceClip:
    """A video file whose frame `i` takes frame `first_gaze_frame + i` of `gaze_file`."""

    name: str
    recording: str
    video: Path
    gaze_file: Path
    first_gaze_frame: int
    labels: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Sources:
    """`Index` explains the fields."""

    clips: list[SourceClip]
    splits: dict[str, list[str]]
    classes: dict[str, list[str]]
    origin: str
    generated: bool
    fps: float
    field_of_view: float | None


@dataclasses.dataclass(frozen=True)
class Survey:
    """One recording's files, as checked.

    Attributes:
        problems: For each clip that cannot be used, messages that name the files at fault.
        frames: For each usable clip, how many frames its header states.
    """

    gaze: GazeTrack
    problems: dict[str, list[str]]
    frames: dict[str, int]


def by_recording(clips: list[SourceClip]) -> list[list[SourceClip]]:
    ordered = sorted(clips, key=lambda clip: (clip.recording, clip.first_gaze_frame, clip.name))
    return [list(group) for _, group in itertools.groupby(ordered, lambda clip: clip.recording)]


def survey_recording(read_gaze: Any, fps: float, clips: list[SourceClip]) -> Survey:
    problems: dict[str, list[str]] = {}
    frames = {}
    gaze = GazeTrack.untracked(0)
    try:
        gaze = read_gaze(clips[0].gaze_file)
    except UserError as error:
        problems = {clip.name: [str(error)] for clip in clips}
    for clip in clips:
        try:
            video = Video(clip.video, threads=1)
            if abs(video.fps / fps - 1) > 0.02:
                raise UserError(
                    f"{clip.video}: is at {video.fps:.4g} fps but its gaze is at {fps:g}; "
                    "use the original clip"
                )
            frames[clip.name] = video.frame_count or sum(1 for _ in video)
        except UserError as error:
            problems.setdefault(clip.name, []).append(str(error))
    return Survey(gaze, problems, {name: n for name, n in frames.items() if name not in problems})


def unusable(raw: Path, problems: dict[str, list[str]], report: Path, way_round: str) -> UserError:
    """One error for everything at once. A long list goes to the file `report`."""
    messages = list(dict.fromkeys(itertools.chain(*problems.values())))
    listed = " | ".join(message.removeprefix(f"{raw}/") for message in messages[:_MOST_LISTED])
    if len(messages) > _MOST_LISTED:
        report.write_text("\n".join(messages) + "\n", encoding="utf-8", errors="replace")
        listed += f" | and {len(messages) - _MOST_LISTED} more, all listed in {report}"
    return UserError(
        f"{raw}: {len(messages)} missing or broken file(s) affect {len(problems)} clip(s); "
        f"restore them, or {way_round}: {listed}"
    )
