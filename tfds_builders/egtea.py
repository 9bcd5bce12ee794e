"""The builder for EGTEA Gaze+."""

from __future__ import annotations

import dataclasses

from egojax.data import egtea
from egojax.data.begaze import read_begaze
from egojax.errors import UserError
from egojax.files import read_json

from .base import ClipBuilder
from .sources import SourceClip, Sources


class Egtea(ClipBuilder):
    """EGTEA Gaze+ (Yin Li, Miao Liu and James M. Rehg, ECCV 2018): head-camera cooking."""

    read_gaze = staticmethod(read_begaze)

    def find_sources(self) -> Sources:
        self._require_layout()
        annotations = egtea.read_annotations(self.raw)
        recordings = {egtea.recording_of(name) for name in annotations.labels}
        gaze_files = {recording: egtea.gaze_path(self.raw, recording) for recording in recordings}
        clips = [
            SourceClip(
                name=name,
                recording=egtea.recording_of(name),
                video=egtea.clip_path(self.raw, name),
                gaze_file=gaze_files[egtea.recording_of(name)],
                first_gaze_frame=egtea.first_gaze_frame(name),
                labels=dataclasses.asdict(labels),
            )
            for name, labels in annotations.labels.items()
        ]
        marker = self.raw / egtea.GENERATED_MARKER
        return Sources(
            clips=clips,
            splits=annotations.splits,
            classes=annotations.classes,
            origin=f"generated with seed {read_json(marker, 1).get('seed')}"
            if marker.exists()
            else self.name,
            generated=marker.exists(),
            fps=egtea.FPS,
            field_of_view=None,
        )

    def _require_layout(self) -> None:
        if not self.raw.is_dir():
            raise UserError(f"{self.raw}: no such folder")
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
