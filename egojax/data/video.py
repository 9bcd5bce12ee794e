"""Decoding video: upright frames with their own times, and an error for a damaged file."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import math
import os
import re
import struct
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import av
import av.filter
import numpy as np
from av.video.reformatter import Colorspace, ColorTrc, VideoReformatter

from egojax.errors import UserError, first_line

if TYPE_CHECKING:
    from jaxtyping import Float, UInt8

    Image = UInt8[np.ndarray, "height width 3"]

MOST_PIXELS = 8192 * 8192
_NUMBERED_IMAGE = re.compile(r"(?!\.)(.*?)(\d+)(\D*\.(?:jpe?g|png|bmp|tiff?|webp))", re.IGNORECASE)
# These store their duration. Others estimate it, too roughly to tell that the file was cut.
_STATES_DURATION = ("matroska,webm", "flv", "mxf")
_ONE_PACKET_A_FRAME = ("mov,mp4,m4a,3gp,3g2,mj2", "matroska,webm")
_UNWRITTEN_LENGTH = 2**30  # What an AVI states that was written to a pipe.
_HDR = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
_UNTAGGED = 2  # FFmpeg's number for an unspecified colour matrix.
# Cameras write tags in any code page, which PyAV refused by default before version 19.
_ANY_METADATA: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__ < "19" else {}


class Frame(NamedTuple):
    """`time` is in seconds from the first frame. Calling `rgb` does the costly conversion."""

    time: float
    rgb: Callable[..., Image]


@dataclasses.dataclass(frozen=True)
class FrameSize:
    """In pixels, upright. `pixel_aspect` is a pixel's width over its height."""

    width: int
    height: int
    pixel_aspect: float = 1.0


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
            stream = self._stream(container)
            entries = stream.index_entries
            if len(entries) and entries[-1].pos + entries[-1].size > file.stat().st_size:
                raise _damaged(file, "its index points past its end")
            self.fps = float(stream.guessed_rate or stream.average_rate or 25)
            self.frame_count = stream.frames if 0 < stream.frames < _UNWRITTEN_LENGTH else None
            self._format = container.format.name
            aspect = float(stream.sample_aspect_ratio or 1)
            first = next(self._decode(container, file), None)
        if first is None:
            raise _damaged(file, "it has no frames")
        if self.images and fps:
            self.fps, self.frame_count = float(fps), len(self.images)
        self.start = (first.time or 0.0) if self._format in _ONE_PACKET_A_FRAME else 0.0
        self._transpose, self._flip_x, self._flip_y = _orientation(first)
        self.size = FrameSize(first.width, first.height, aspect)
        if self._transpose:
            self.size = FrameSize(first.height, first.width, 1 / aspect)

    def __iter__(self) -> Iterator[Frame]:
        converter = _RgbConverter()
        origin, previous = None, -1 / self.fps
        for frame in self._frames():
            time = expected = previous + 1 / self.fps
            if (stamp := self._stamp(frame)) is not None:
                if origin is None or stamp - origin < previous - 1:  # The clock restarted.
                    origin = stamp - expected
                time = max(stamp - origin, previous + 1e-4)
            previous = time
            yield Frame(time, functools.partial(self._to_rgb, converter, frame))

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
            stream, stamps = self._stream(container), []
            if self._format in _ONE_PACKET_A_FRAME:
                with contextlib.suppress(av.FFmpegError):
                    packets = (p for p in container.demux(stream) if p.size and not p.is_discard)
                    stamps = [math.nan if p.pts is None else p.pts for p in packets]
            times = np.sort(stamps) * float(stream.time_base or 0) - self.start
        if len(times) and (np.diff(times) > 1e-4).all() and np.abs(times).min() < 1e-6:
            return np.maximum(times[times > -1e-6], 0)
        return np.array([frame.time for frame in self])

    def _to_rgb(
        self, converter: _RgbConverter, frame: av.VideoFrame, size: FrameSize | None = None
    ) -> Image:
        size = size or self.size
        width, height = (size.height, size.width) if self._transpose else (size.width, size.height)
        try:
            image = converter.convert(frame, width, height).to_ndarray()
        except av.FFmpegError as error:
            raise UserError(
                f"{self.path}: its colour space is not supported ({first_line(error)}); "
                "convert it to BT.709"
            ) from None
        image = image.swapaxes(0, 1) if self._transpose else image
        return np.ascontiguousarray(
            image[:: -1 if self._flip_y else 1, :: -1 if self._flip_x else 1]
        )

    def _stream(self, container: av.container.InputContainer) -> av.VideoStream:
        stream = container.streams.best("video")
        # FFmpeg renders any .txt file as a terminal recording.
        if not isinstance(stream, av.VideoStream) or container.format.name == "tty":
            raise UserError(f"{self.path}: has no video stream")
        if stream.disposition & av.stream.Disposition.attached_pic:
            raise UserError(f"{self.path}: has cover art but no video stream")
        if stream.codec_context is None:
            raise UserError(f"{self.path}: there is no decoder for its video; convert it to H.264")
        if stream.codec_context.width * stream.codec_context.height > MOST_PIXELS:
            raise UserError(f"{self.path}: frames are over the limit of 8192 x 8192; scale it down")
        return stream

    def _decode(
        self, container: av.container.InputContainer, file: Path
    ) -> Iterator[av.VideoFrame]:
        stream = self._stream(container)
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
        if end < stated - max(0.1, 2 / self.fps):
            raise _damaged(file, f"it ends after {end:.1f} s of {stated:.1f} s")


def _damaged(file: Path, cause: str) -> UserError:
    return UserError(f"{file}: cut short or damaged ({cause}); copy or download it again")


class _RgbConverter:
    """Turns frames into 8-bit RGB of standard range, and keeps FFmpeg's tables between them."""

    def __init__(self) -> None:
        self._reformatter = VideoReformatter()
        self._tone_mapper = functools.lru_cache(maxsize=8)(_tone_mapper)

    def convert(self, frame: av.VideoFrame, width: int, height: int) -> av.VideoFrame:
        if frame.color_trc in _HDR:
            graph = self._tone_mapper(frame.width, frame.height, frame.format.name, width, height)
            graph.vpush(frame)
            return graph.vpull()
        # Players take untagged HD for BT.709, where FFmpeg's default is BT.601.
        is_hd = frame.width >= 1280 or frame.height > 576
        matrix = Colorspace.ITU709 if is_hd and frame.colorspace == _UNTAGGED else None
        return self._reformatter.reformat(frame, width, height, "rgb24", matrix, threads=1)


def _tone_mapper(
    width: int, height: int, pixels: str, to_width: int, to_height: int
) -> av.filter.Graph:
    graph = av.filter.Graph()
    graph.threads = 1
    colours = "out_transfer=bt709:out_primaries=bt709"
    graph.link_nodes(
        graph.add("buffer", f"video_size={width}x{height}:pix_fmt={pixels}:time_base=1/1000"),
        graph.add("scale", f"{to_width}:{to_height}:flags=bilinear:{colours}"),
        graph.add("format", "rgb24"),
        graph.add("buffersink"),
    ).configure()
    return graph


def _open(path: Path) -> av.container.InputContainer:
    if not path.is_file():
        raise UserError(f"{path}: no such file")
    if not path.stat().st_size:
        raise UserError(f"{path}: the file is empty; copy or download it again")
    try:
        # An absolute path is never read as a URL, and a playlist may name only local files.
        options = {"protocol_whitelist": "file", "pattern_type": "none"}
        return av.open(str(path.absolute()), options=options, **_ANY_METADATA)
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


def _orientation(frame: av.VideoFrame) -> tuple[bool, bool, bool]:
    """Whether to transpose, then mirror left to right, then mirror top to bottom."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return False, False, False
    # A stored pixel (p, q) is shown at (a p + c q, b p + d q).
    a, b, _, c, d = struct.unpack_from("=5i", bytes(matrix))
    return (True, c < 0, b < 0) if abs(b) > abs(a) else (False, a < 0, d < 0)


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
