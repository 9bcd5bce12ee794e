"""From what a decoder gives to upright RGB pictures with their times, for files and streams."""

from __future__ import annotations

import collections
import dataclasses
import functools
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import av
import av.filter
import numpy as np
from av.video.reformatter import Colorspace, ColorTrc, VideoReformatter

from egojax.errors import UserError, first_line

if TYPE_CHECKING:
    from jaxtyping import UInt8

    Image = UInt8[np.ndarray, "height width 3"]

MOST_PIXELS = 8192 * 8192
_HDR = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
_UNTAGGED = 2  # FFmpeg's number for an unspecified colour matrix.
# Cameras write tags in any code page, which PyAV refused by default before version 19.
ANY_METADATA: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__ < "19" else {}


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


def video_stream(container: av.container.InputContainer, name: object) -> av.VideoStream:
    """Returns the container's video, or raises `UserError` with its `name`."""
    stream = container.streams.best("video")
    # FFmpeg renders any .txt file as a terminal recording.
    if not isinstance(stream, av.VideoStream) or container.format.name == "tty":
        raise UserError(f"{name}: has no video stream")
    if stream.disposition & av.stream.Disposition.attached_pic:
        raise UserError(f"{name}: has cover art but no video stream")
    if stream.codec_context is None:
        raise UserError(f"{name}: there is no decoder for its video; convert it to H.264")
    if stream.codec_context.width * stream.codec_context.height > MOST_PIXELS:
        raise UserError(f"{name}: frames are over the limit of 8192 x 8192; scale it down")
    return stream


def nominal_rate(stream: av.VideoStream) -> float:
    return float(stream.guessed_rate or stream.average_rate or 25)


class Layout:
    """What a video's stream and first frame say about all its frames.

    Attributes:
        size: Later frames of another size are scaled to it.
        fps: The nominal rate.
    """

    def __init__(self, stream: av.VideoStream, first: av.VideoFrame, name: object) -> None:
        self._name, aspect = name, float(stream.sample_aspect_ratio or 1)
        self.fps = nominal_rate(stream)
        self._transpose, self._flip_x, self._flip_y = _orientation(first)
        self.size = FrameSize(first.width, first.height, aspect)
        if self._transpose:
            self.size = FrameSize(first.height, first.width, 1 / aspect)

    def frames(
        self, stamped: Iterable[tuple[float | None, av.VideoFrame]], restart: float = 1.0
    ) -> Iterator[Frame]:
        """Times count from the first frame, and always rise.

        Args:
            restart: A clock that goes back by more than these seconds has started anew.
        """
        converter = _RgbConverter()
        origin, previous, gap = None, -1 / self.fps, 1 / self.fps
        for stamp, frame in stamped:
            time = previous + 1 / self.fps
            if stamp is not None:
                if origin is None or stamp - origin < previous - restart:
                    origin = stamp - (previous + gap)  # A stream's nominal rate is often a guess.
                time = max(stamp - origin, previous + 1e-4)
            previous, gap = time, time - previous
            yield Frame(time, functools.partial(self._to_rgb, converter, frame))

    def _to_rgb(
        self, converter: _RgbConverter, frame: av.VideoFrame, size: FrameSize | None = None
    ) -> Image:
        size = size or self.size
        width, height = (size.height, size.width) if self._transpose else (size.width, size.height)
        try:
            image = converter.convert(frame, width, height).to_ndarray()
        except av.FFmpegError as error:
            raise UserError(
                f"{self._name}: its colour space is not supported ({first_line(error)}); "
                "convert it to BT.709"
            ) from None
        image = image.swapaxes(0, 1) if self._transpose else image
        return np.ascontiguousarray(
            image[:: -1 if self._flip_y else 1, :: -1 if self._flip_x else 1]
        )


class _RgbConverter:
    """Turns frames into 8-bit RGB of standard range, and keeps FFmpeg's tables between them."""

    def __init__(self) -> None:
        # One for each size, since to change it takes longer than a frame.
        self._reformatters: dict[Any, VideoReformatter] = collections.defaultdict(VideoReformatter)
        self._tone_mapper = functools.lru_cache(maxsize=8)(_tone_mapper)

    def convert(self, frame: av.VideoFrame, width: int, height: int) -> av.VideoFrame:
        if frame.color_trc in _HDR:
            graph = self._tone_mapper(frame.width, frame.height, frame.format.name, width, height)
            graph.vpush(frame)
            return graph.vpull()
        # Players take untagged HD for BT.709, where FFmpeg's default is BT.601.
        is_hd = frame.width >= 1280 or frame.height > 576
        matrix = Colorspace.ITU709 if is_hd and frame.colorspace == _UNTAGGED else None
        return self._reformatters[width, height].reformat(
            frame, width, height, "rgb24", matrix, threads=1
        )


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


def _orientation(frame: av.VideoFrame) -> tuple[bool, bool, bool]:
    """Whether to transpose, then mirror left to right, then mirror top to bottom."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return False, False, False
    # A stored pixel (p, q) is shown at (a p + c q, b p + d q).
    a, b, _, c, d = struct.unpack_from("=5i", bytes(matrix))
    return (True, c < 0, b < 0) if abs(b) > abs(a) else (False, a < 0, d < 0)
