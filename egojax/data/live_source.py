"""Reading a camera, a stream's URL or a pipe, whose frames do not wait for their reader."""

from __future__ import annotations

import contextlib
import itertools
import re
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av

from egojax.data.frames import ANY_METADATA, Frame, Layout, video_stream
from egojax.errors import UserError, first_line

_PROTOCOLS = "http,https,tcp,tls,udp,rtp,rtsp,rtsps,srtp,rtmp,rtmps,srt,crypto"
_CAMERA_FORMATS = {"linux": "v4l2", "darwin": "avfoundation"}
# By default FFmpeg studies five seconds of a stream before it gives the first frame.
_QUICK_START = {"analyzeduration": "100000", "fpsprobesize": "0", "probesize": "400000"}


def is_stored(source: str) -> bool:
    """Tells whether the source is a file or a folder, which waits for its reader."""
    with contextlib.suppress(OSError):  # A URL may be too long for a path.
        return Path(source).is_file() or Path(source).is_dir()
    return False


def _without_secrets(source: str) -> str:
    return re.sub(r"^(\w+:/+)?.*@", r"\1", source).partition("?")[0]


def _opening(source: str) -> tuple[str, str | None, dict[str, str]]:
    """Returns FFmpeg's name for the source, its format, and its options."""
    if source == "-":
        return "pipe:0", None, {"protocol_whitelist": "pipe"}
    if url := re.match(r"(\w+)://", source):
        if url[1].lower() not in _PROTOCOLS.split(","):
            raise UserError(f"{url[0]} is not a stream's protocol; use one of {_PROTOCOLS}")
        return url[0].lower() + source[url.end() :], None, {"protocol_whitelist": _PROTOCOLS}
    if Path(source).is_fifo():
        return str(Path(source).absolute()), None, {"protocol_whitelist": "file"}
    if source.isdecimal() or source.startswith("/dev/"):
        device = f"/dev/video{source}" if sys.platform == "linux" and source.isdecimal() else source
        # AVFoundation's default, 29.97, is a rate that most cameras refuse.
        rate = {"framerate": "30"} if sys.platform == "darwin" else {}
        return device, _CAMERA_FORMATS.get(sys.platform), rate
    raise UserError(
        f"{_without_secrets(source)}: no such file; give a file, a URL, a camera's number, "
        "or - for a pipe"
    )


class LiveSource:
    """Decodes on a thread of its own. Iterating gives the newest frame, with its number.

    Args:
        patience: The seconds without a frame after which it raises `UserError`.
        every_frame: Holds the source back, instead of skipping.

    Attributes:
        name: The source, without the password or the query that a URL may hold.
        layout: Is known once there has been a frame.
    """

    layout: Layout

    def __init__(self, source: str, patience: float, every_frame: bool = False) -> None:
        self.name = "standard input" if source == "-" else _without_secrets(source)
        self._opening, self._patience, self._every_frame = _opening(source), patience, every_frame
        self._changed = threading.Condition()
        self._newest: tuple[int, Frame] | None = None
        self._failure: Exception | None = None
        self._over = False

    def __iter__(self) -> Iterator[tuple[int, Frame]]:
        threading.Thread(target=self._read, daemon=True).start()  # A stalled read cannot be ended.
        try:
            while newest := self._take():
                yield newest
        finally:
            self._end()

    def _take(self) -> tuple[int, Frame] | None:
        with self._changed:
            if not self._changed.wait_for(lambda: self._newest or self._over, self._patience):
                raise UserError(
                    f"{self.name}: stalled, with no frame for {self._patience:g} s; check the "
                    "source, or raise --timeout"
                )
            newest, self._newest = self._newest, None
            self._changed.notify_all()
        if not newest and self._failure:
            raise self._failure
        return newest

    def _end(self) -> None:
        with self._changed:
            self._over = True
            self._changed.notify_all()

    def _read(self) -> None:
        try:
            for numbered in enumerate(self._frames()):
                with self._changed:
                    if self._every_frame:
                        self._changed.wait_for(lambda: self._over or not self._newest)
                    if self._over:
                        return
                    self._newest = numbered
                    self._changed.notify_all()
        except Exception as error:  # It is raised on the reader's own thread.
            self._failure = error
        finally:
            self._end()

    def _frames(self) -> Iterator[Frame]:
        address, kind, options = self._opening
        opening: Any = {"format": kind, "options": options | _QUICK_START, **ANY_METADATA}
        what = "could not be opened"
        try:
            with av.open(address, "r", **opening) as container:
                stream, what = video_stream(container, self.name), "broke off"
                stream.codec_context.thread_type = "SLICE"  # Threads by frame hold frames back.
                decoded = _decoded(container, stream)
                if (first := next(decoded, None)) is None:
                    raise UserError(f"{self.name}: ended before its first frame")
                self.layout = Layout(stream, first, self.name)
                frames = itertools.chain([first], decoded)
                # For a format with no clock, such as MJPEG, FFmpeg makes up 25 frames a second.
                clockless = container.format.flags & av.format.Flags.no_timestamps.value
                clockless = clockless or container.format.name.endswith("_pipe")
                by_arrival = clockless and not self._every_frame
                stamped = ((time.monotonic() if by_arrival else f.time, f) for f in frames)
                yield from self.layout.frames(stamped, restart=0.2)
        except (av.FFmpegError, OSError) as error:
            cause = error.strerror or first_line(error)
            raise UserError(f"{self.name}: {what} ({cause}); check the source") from None


def _decoded(container: Any, stream: av.VideoStream) -> Iterator[av.VideoFrame]:
    """Packets get lost on a network, and a stream may be joined between its key frames."""
    for packet in container.demux(stream):
        with contextlib.suppress(av.InvalidDataError):
            yield from stream.decode(packet)
