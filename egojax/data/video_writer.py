"""Encoding H.264 in MP4, in the form that browsers play."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

import av
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

if TYPE_CHECKING:
    from egojax.data.video import FrameSize, Image

_TICK = Fraction(1, 120_000)


@contextlib.contextmanager
def write_video(
    path: Path, size: FrameSize, fps: float, threads: int = 0
) -> Iterator[Callable[[Image, float], None]]:
    """Yields `write(image, seconds)`. Both sides of `size` must be even."""
    with av.open(str(path.absolute()), "w", "mp4", options={"movflags": "+faststart"}) as container:
        rate = Fraction(min(fps, 240)).limit_denominator(1001)
        # B-frames gain little at this preset, and at a variable rate they misstate the duration.
        options = {"preset": "superfast", "crf": "21", "bf": "0"}
        stream = container.add_stream("libx264", rate, options)
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = size.width, size.height, "yuv420p"
        stream.time_base = codec.time_base = _TICK
        codec.thread_type, codec.thread_count = "FRAME", threads
        # Untagged, players would guess the colour matrix from the size.
        codec.colorspace = Colorspace.ITU709
        codec.color_range = ColorRange.MPEG
        reformatter = VideoReformatter()

        def write(image: Image, seconds: float) -> None:
            frame = reformatter.reformat(
                av.VideoFrame.from_numpy_buffer(image, "rgb24"),
                format="yuv420p",
                dst_colorspace=Colorspace.ITU709,
                dst_color_range=ColorRange.MPEG,
                threads=1,
            )
            frame.pts, frame.time_base = round(seconds / _TICK), _TICK
            container.mux(stream.encode(frame))

        yield write
        container.mux(stream.encode(None))
