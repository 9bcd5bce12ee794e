"""Decoding video: upright frames with their own times, and an error for a damaged file."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import av
import numpy as np

from egojax.data.frames import ANY_METADATA, Frame, FrameSize, Layout, nominal_rate, video_stream
from egojax.errors import UserError, first_line

if TYPE_CHECKING:
    from jaxtyping import Float

    from egojax.data.frames import Image

_NUMBERED_IMAGE = re.compile(r"(?!\.)(.*?)(\d+)(\D*\.(?:jpe?g|png|bmp|tiff?|webp))", re.IGNORECASE)
# These store their duration. Others estimate it, too roughly to tell that the file was cut.
_STATES_DURATION = ("matroska,webm", "flv", "mxf")
_ONE_PACKET_A_FRAME = ("mov,mp4,m4a,3gp,3g2,mj2", "matroska,webm")
_UNWRITTEN_LENGTH = 2**30  # What an AVI states that was written to a pipe.


class Video:
    """A video file, or a folder of numbered images. Each iteration decodes it from the start.

    Args:
        fps: The rate of a folder of images. A file has its own.

    Attributes:
        images: A folder's images, in order. A file has none.
        size: Of the first frame. Later frames of another size are scaled to it.
        fps: The nominal rate. Frames carry their true times.
        start: The first frame's time on the clock of an MP4 or Matroska file, otherwise 0.
        frame_count: As the header states it, or None.
    """

    def __init__(
        self, path: str | os.PathLike[str], threads: int = 0, fps: float | None = None
    ) -> None:
        self.path, self._threads = Path(path), threads
        self.images = _image_sequence(self.path, fps) if self.path.is_dir() else []
        file = self.images[0] if self.images else self.path
        with _open(file) as container:
            stream = video_stream(container, self.path)
            entries = stream.index_entries
            if len(entries) and entries[-1].pos + entries[-1].size > file.stat().st_size:
                raise _damaged(file, "its index points past its end")
            self.frame_count = stream.frames if 0 < stream.frames < _UNWRITTEN_LENGTH else None
            self._format = container.format.name
            first = next(self._decode(container, file), None)
            if first is None:
                raise _damaged(file, "it has no frames")
            self.layout = layout = Layout(stream, first, self.path)
        if self.images and fps:
            layout.fps, self.frame_count = float(fps), len(self.images)
        self.size, self.fps = layout.size, layout.fps
        self.start = (first.time or 0.0) if self._format in _ONE_PACKET_A_FRAME else 0.0

    def __iter__(self) -> Iterator[Frame]:
        return self.layout.frames((self._stamp(frame), frame) for frame in self._frames())

    def _stamp(self, frame: av.VideoFrame) -> float | None:
        if self._format == "avi":  # It stores only when to decode, and B-frames are reordered.
            return None if frame.dts is None else float(frame.dts * (frame.time_base or 0))
        return None if self.images else frame.time

    def _frames(self) -> Iterator[av.VideoFrame]:
        for file in self.images or [self.path]:
            with _open(file) as container:
                yield from itertools.islice(
                    self._decode(container, file), 1 if self.images else None
                )

    def times(self) -> Float[np.ndarray, "frames"]:
        """Those of iterating. Where each frame has one packet, they are found without decoding."""
        if self.images:
            return np.arange(len(self.images)) / self.fps
        with _open(self.path) as container:
            stream, stamps = video_stream(container, self.path), []
            if self._format in _ONE_PACKET_A_FRAME:
                with contextlib.suppress(av.FFmpegError):
                    packets = (p for p in container.demux(stream) if p.size and not p.is_discard)
                    stamps = [math.nan if p.pts is None else p.pts for p in packets]
            times = np.sort(stamps) * float(stream.time_base or 0) - self.start
        if len(times) and (np.diff(times) > 1e-4).all() and np.abs(times).min() < 1e-6:
            return np.maximum(times[times > -1e-6], 0)
        return np.array([frame.time for frame in self])

    def _decode(
        self, container: av.container.InputContainer, file: Path
    ) -> Iterator[av.VideoFrame]:
        stream = video_stream(container, self.path)
        stream.codec_context.thread_type, stream.codec_context.thread_count = "AUTO", self._threads
        end, count = 0.0, 0
        try:
            for packet in container.demux():
                if packet.dts is not None or packet.pts is not None:
                    ticks = max(packet.pts or 0, packet.dts or 0) + (packet.duration or 0)
                    end = max(end, float(ticks * packet.time_base))
                if packet.stream_index != stream.index:
                    continue
                frames = stream.decode(packet)
                if packet.is_corrupt or any(frame.is_corrupt for frame in frames):
                    raise _damaged(file, f"bad data after frame {count}")
                count += len(frames)
                yield from frames
        except av.FFmpegError as error:
            raise _damaged(file, f"{first_line(error)} after frame {count}") from None
        stated = 0.0
        if container.format.name in _STATES_DURATION:
            stated = (container.duration or 0) / av.time_base
        elif container.format.name == "avi" and stream.time_base:
            stated = float((self.frame_count or 0) * stream.time_base)
        if end < stated - max(0.1, 2 / nominal_rate(stream)):
            raise _damaged(file, f"it ends after {end:.1f} s of {stated:.1f} s")


def _damaged(file: Path, cause: str) -> UserError:
    return UserError(f"{file}: cut short or damaged ({cause}); copy or download it again")


def _open(path: Path) -> av.container.InputContainer:
    if not path.is_file():
        raise UserError(f"{path}: no such file")
    if not path.stat().st_size:
        raise UserError(f"{path}: the file is empty; copy or download it again")
    try:
        # An absolute path is never read as a URL, and a playlist may name only local files.
        options = {"protocol_whitelist": "file", "pattern_type": "none"}
        return av.open(str(path.absolute()), options=options, **ANY_METADATA)
    except (av.FFmpegError, OSError) as error:
        raise UserError(
            f"{path}: not a video, or cut short ({first_line(error)}); check that it plays"
        ) from None


def numbered_images(folder: Path) -> list[Path]:
    """Returns the images in `folder` whose names hold a number, in the order of those numbers."""
    return [folder / match[0] for match in _numbered_names(folder)]


def _numbered_names(folder: Path) -> list[re.Match[str]]:
    matches = (_NUMBERED_IMAGE.fullmatch(path.name) for path in folder.iterdir())
    return sorted(filter(None, matches), key=lambda match: (int(match[2]), match[0]))


def _image_sequence(folder: Path, fps: float | None) -> list[Path]:
    if not (names := _numbered_names(folder)):
        raise UserError(f"{folder}: is a folder with no numbered images; name the videos in it")
    if not (fps and 0 < fps <= 240):
        raise UserError(f"{folder}: is a folder of images; give their rate, up to 240, as --fps")
    for one, other in itertools.pairwise(names):
        if one[1] != other[1] or int(other[2]) != int(one[2]) + 1:
            raise UserError(
                f"{folder}: {other[0]} is not the frame after {one[0]}; "
                "keep one sequence of images in it, numbered without gaps"
            )
    return [folder / name[0] for name in names]


def frames_from_arrays(images: Iterable[Image], fps: float) -> tuple[FrameSize, Iterator[Frame]]:
    """Gives arrays the interface of a `Video`."""
    if not 0 < fps < float("inf"):
        raise UserError(f"fps is {fps}; it must be a positive number")
    # Copied, because capture loops reuse one buffer.
    copies = (np.array(image) for image in images)
    first = next(copies, None)
    if first is None:
        raise UserError("there are no frames to predict on")

    def frame(number: int, image: Image) -> Frame:
        if image.dtype != np.uint8 or image.shape != (*first.shape[:2], 3) or not image.size:
            raise UserError(
                f"frame {number} is {image.dtype} {image.shape}; "
                "every frame must be uint8 RGB of one (height, width, 3)"
            )
        return Frame(number / fps, lambda: image)

    frames = itertools.chain([frame(0, first)], itertools.starmap(frame, enumerate(copies, 1)))
    return FrameSize(first.shape[1], first.shape[0]), frames
