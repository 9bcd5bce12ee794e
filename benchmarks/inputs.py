"""Videos, datasets and models to time things on. Each is made once, when first asked for."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import egojax
from benchmarks.batches import random_variables
from egojax.data.frames import FrameSize
from egojax.data.synthetic.painting import paint
from egojax.data.synthetic.scene import FPS, Scene
from egojax.data.video import Video
from egojax.data.video_writer import write_video
from egojax.training.recipe import model_spec, with_classes

if TYPE_CHECKING:
    from egojax.data.frames import Image

CLIP_SECONDS = 4


@functools.cache
def full_size_model(config: str, dtype: str) -> egojax.Model:
    """With random weights."""
    spec = with_classes(model_spec(egojax.load_config(config)))
    return egojax.Model(spec, random_variables(spec), dtype)


@dataclasses.dataclass(frozen=True)
class Inputs:
    """`footage` is a video to take the pictures from, instead of generating them."""

    folder: Path
    large: bool
    footage: Path | None
    dtype: str

    @property
    def frame_size(self) -> FrameSize:
        """EGTEA's, or what Min and Corso scale it to."""
        return FrameSize(640, 480) if self.large else FrameSize(340, 256)

    def frames(self, size: FrameSize) -> Iterator[Image]:
        """Endless."""
        for number in itertools.count():
            if self.footage:
                yield from (frame.rgb(size) for frame in Video(self.footage))
            else:
                yield from paint(Scene.draw(0, number), size, np.random.default_rng(number))

    def video(self, seconds: int, size: FrameSize | None = None) -> Path:
        """Beside it is a table of gaze."""
        size = size or self.frame_size
        path = self.folder / f"{size.height}p-{seconds}s" / "video.mp4"
        if not path.exists():
            path.parent.mkdir(parents=True)
            with write_video(path, size, FPS) as write:
                for number, image in enumerate(itertools.islice(self.frames(size), seconds * FPS)):
                    write(image, number / FPS)
            points = np.random.default_rng(0).uniform(0.4, 0.6, (seconds * FPS, 2))
            points *= size.width, size.height
            rows = (f"{number},{x},{y},fixation\n" for number, (x, y) in enumerate(points))
            path.with_suffix(".csv").write_text("frame,x,y,type\n" + "".join(rows))
        return path

    @functools.cached_property
    def data_dir(self) -> Path:
        """`recordings`: one video with flow, as a clip of each of two actions."""
        raw, data_dir = self.video(CLIP_SECONDS).parent, self.folder / "data"
        segments = self.folder / "segments.csv"
        rows = "".join(f"video,0,{CLIP_SECONDS},{action}\n" for action in ("Look", "See"))
        segments.write_text(f"recording,start,end,action\n{rows}")
        splits = self.folder / "splits.csv"
        splits.write_text("recording,split\nvideo,train\n")
        egojax.prepare(
            "recordings", raw, data_dir=data_dir, segments=segments, splits=splits, flow=True
        )
        return data_dir
