"""A whole generated dataset in EGTEA's raw layout."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from egojax.data.frames import FrameSize
from egojax.data.gaze import Event
from egojax.data.raw import egtea
from egojax.data.synthetic.begaze_writer import Sample, write_begaze
from egojax.data.synthetic.painting import paint
from egojax.data.synthetic.scene import ASPECT, CUES, FPS, NOUNS, VERBS, Scene, as_fractions
from egojax.data.video_writer import write_video
from egojax.errors import UserError
from egojax.system.files import read_json, require_unused, staged, write_json
from egojax.system.processes import map_with_progress, process_pool

FORMAT = 1
MOST_CLIPS = 100_000
_CLIPS_PER_RECORDING = 20
_FOLDS = 5
_GAP_FRAMES = 12
_SAMPLE_RATE = 30


@dataclasses.dataclass(frozen=True)
class GeneratedClip:
    recording: str
    number: int
    first_gaze_frame: int
    scene: Scene

    @property
    def name(self) -> str:
        start, end = self.first_gaze_frame + 1, self.first_gaze_frame + 1 + self.scene.frames
        margin = self.scene.frames / 12  # The frame range is the range in ms, widened by 10%.
        milliseconds = (round(1000 * frame / FPS) for frame in (start + margin, end - margin))
        return "{}-{}-{}-F{:06}-F{:06}".format(self.recording, *milliseconds, start, end)


def plan_recordings(clips: int, seed: int, misleading: float = 0.0) -> list[list[GeneratedClip]]:
    """`OP` subjects get BeGaze 3.1 and `P` subjects 3.4, as in EGTEA."""
    recordings = []
    per_recording = min(_CLIPS_PER_RECORDING, -(-clips // 2))
    for index, first in enumerate(range(0, clips, per_recording)):
        # The seed is in the name, so that two generated datasets never seem to share clips.
        recording = f"{'P' if index % 2 else 'OP'}{index // 2 + 1:02}-R01-Generated{seed}"
        planned, frame = [], _GAP_FRAMES
        for number in range(first, min(first + per_recording, clips)):
            planned.append(
                GeneratedClip(recording, number, frame, Scene.draw(seed, number, misleading))
            )
            frame += planned[-1].scene.frames + _GAP_FRAMES
        recordings.append(planned)
    return recordings


def synthesise(
    raw: str | os.PathLike[str],
    clips: int = 400,
    height: int = 480,
    seed: int = 0,
    misleading: float = 0.0,
    cue: str = "sleeve",
) -> None:
    """Writes the dataset, unless `raw` already holds exactly this one."""
    if not _FOLDS <= clips <= MOST_CLIPS or not 48 <= height <= 1440 or height % 6 or seed < 0:
        raise UserError(
            f"give {_FOLDS} to {MOST_CLIPS} clips, a height of 48 to 1440 that 6 divides, "
            "and a seed of at least 0"
        )
    if not 0 <= misleading <= 1:
        raise UserError(f"the share of misleading gaze is {misleading}; give 0 to 1")
    if cue not in CUES:
        raise UserError(f"the cue is {cue!r}; use one of {CUES}")
    settings = {
        "format": FORMAT,
        "clips": clips,
        "height": height,
        "seed": seed,
        "misleading": misleading,
        "cue": cue,
    }
    raw = Path(raw)
    marker = raw / egtea.GENERATED_MARKER
    if marker.is_file() and read_json(marker, FORMAT) == settings:
        return
    require_unused(raw)
    recordings = plan_recordings(clips, seed, misleading)
    with staged(raw) as draft, process_pool() as pool:
        _write_annotations(draft, [clip for recording in recordings for clip in recording])
        write = functools.partial(_write_recording, draft, height, seed, cue)
        map_with_progress(pool, write, recordings, "generating", len)
        write_json(draft / egtea.GENERATED_MARKER, settings)


def _write_annotations(raw: Path, clips: list[GeneratedClip]) -> None:
    actions = [f"{verb} {noun}" for verb in VERBS for noun in NOUNS]
    files = {
        kind: [f"{name} {number}" for number, name in enumerate(names, 1)]
        for kind, names in (("action", actions), ("verb", VERBS), ("noun", NOUNS))
    }
    for split in egtea.SPLITS:
        files[split] = [
            f"{clip.name} {clip.scene.action + 1} {clip.scene.verb + 1} {clip.scene.noun + 1}"
            for clip in clips
            if (clip.number % _FOLDS == int(split[-1]) - 1) == split.startswith("test")
        ]
    for key, path in egtea.annotation_paths(raw).items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(files[key]) + "\n", encoding="ascii")


def _write_recording(
    raw: Path, height: int, seed: int, cue: str, clips: list[GeneratedClip]
) -> None:
    size, recording = FrameSize(round(height * ASPECT), height), clips[0].recording
    rng = np.random.default_rng([seed, clips[0].number, 1])
    gaze_file = egtea.gaze_path(raw, recording)
    gaze_file.parent.mkdir(parents=True, exist_ok=True)
    write_begaze(gaze_file, _samples(clips, rng), "3.1" if recording.startswith("OP") else "3.4")
    for clip in clips:
        path = egtea.clip_path(raw, clip.name)
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_video(path, size, FPS, threads=1) as write:
            for frame, image in enumerate(paint(clip.scene, size, rng, cue)):
                write(image, frame / FPS)


def _samples(clips: list[GeneratedClip], rng: np.random.Generator) -> Iterator[Sample]:
    """At the tracker's own rate, so that some frames have two. Between clips it has no event."""
    tick = 0
    for clip in clips:
        end = clip.first_gaze_frame + clip.scene.frames
        while (frame := round(tick * FPS / _SAMPLE_RATE)) < end:
            seconds = tick / _SAMPLE_RATE
            point, event = np.zeros(2), Event.UNKNOWN
            if frame >= clip.first_gaze_frame:
                point, event = clip.scene.gaze(seconds - clip.first_gaze_frame / FPS)
            x, y = as_fractions(point + rng.normal(0, 0.004, 2))
            yield Sample(300_000_000 + round(seconds * 1e6), frame, x, y, event)
            tick += 1
