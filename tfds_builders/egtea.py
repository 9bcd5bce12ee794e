"""The builder for EGTEA Gaze+."""

from __future__ import annotations

import dataclasses
import functools
from pathlib import Path

import numpy as np

from egojax.data.gaze import GazeTrack
from egojax.data.raw import egtea
from egojax.data.trackers.begaze import read_begaze
from egojax.data.video import Video
from egojax.errors import UserError
from egojax.system.files import read_json

from .base import ClipBuilder
from .sources import SourceClip, Sources, SourceVideo

_recording_gaze = functools.lru_cache(maxsize=1)(read_begaze)  # Its clips come in a row.


def begaze_frames(path: Path, first: int, video: Video, times: np.ndarray) -> GazeTrack:
    return _recording_gaze(path).at(first + np.arange(len(times)))


class Egtea(ClipBuilder):
    """EGTEA Gaze+ (Yin Li, Miao Liu and James M. Rehg, ECCV 2018): head-camera cooking."""

    VIDEOS_PER_SHARD = 64

    def find_sources(self) -> Sources:
        self._require_layout()
        annotations, videos = egtea.read_annotations(self.raw), []
        gaze_path = functools.cache(functools.partial(egtea.gaze_path, self.raw))
        clips = sorted(
            (egtea.recording_of(name), egtea.first_gaze_frame(name), name)
            for name in annotations.labels
        )
        for recording, first, name in clips:
            path, gaze_file = egtea.clip_path(self.raw, name), gaze_path(recording)
            gaze = functools.partial(begaze_frames, gaze_file, first)
            clip = SourceClip(name, dataclasses.asdict(annotations.labels[name]))
            videos.append(SourceVideo(name, recording, path, gaze_file, gaze, egtea.FPS, (clip,)))
        marker, origin = self.raw / egtea.GENERATED_MARKER, self.name
        if marker.exists():
            origin = f"generated with seed {read_json(marker, 1).get('seed')}"
        footage = {name: [f"{origin}/{name.rsplit('-', 1)[0]}"] for name, *_ in clips}
        return Sources(
            videos, annotations.splits, annotations.classes, origin, footage, marker.exists()
        )

    def _require_layout(self) -> None:
        folders = (egtea.CLIPS_FOLDER, egtea.ANNOTATIONS_FOLDER, egtea.GAZE_FOLDER)
        missing = [f"{name}/" for name in folders if not (self.raw / name).is_dir()]
        if (self.raw / egtea.ANNOTATIONS_FOLDER).is_dir():
            files = egtea.annotation_paths(self.raw).values()
            missing += [str(path.relative_to(self.raw)) for path in files if not path.is_file()]
        if missing:
            raise UserError(
                f"{self.raw}: not a whole EGTEA download, as it lacks {', '.join(missing)}; unpack "
                "the clips, action_annotation.zip and gaze_data.zip there, each in its own folder"
            )
