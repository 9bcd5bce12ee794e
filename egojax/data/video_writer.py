"""Encoding H.264 in MP4, in the form that browsers play."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

import av
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

if TYPE_CHECKING:
    from egojax.data.frames import FrameSize, Image

_TICK = Fraction(1, 120_000)
_DRAWN_ON = "egojax drew on this video"


@contextlib.contextmanager
def write_video(
    path: Path, size: FrameSize, fps: float, threads: int = 0, drawn_on: bool = False
) -> Iterator[Callable[[Image, float], None]]:
    """Yields `write(image, seconds)`. Both sides of `size` must be even.

    Args:
        drawn_on: Whether to tag it, so that it is never taken for a recording.
    """
    with av.open(str(path.absolute()), "w", "mp4", options={"movflags": "+faststart"}) as container:
        if drawn_on:
            container.metadata["comment"] = _DRAWN_ON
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


def is_drawn_on(path: Path) -> bool:
    """Looks for that tag where it is written, which is far quicker than opening a video."""
    with contextlib.suppress(OSError, struct.error), path.open("rb") as file:
        (start,) = struct.unpack(">I", file.read(4))
        file.seek(start)
        size, kind = struct.unpack(">I4s", file.read(8))
        file.seek(max(start + size - 256, 0))
        return kind == b"moov" and _DRAWN_ON.encode() in file.read(256)
    return False
