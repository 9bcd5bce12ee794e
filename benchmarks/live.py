"""`egojax live` from end to end, on an H.264 stream of 1280 x 960 that is served at 30 fps.

Run `python -m benchmarks.live` in the checkout. A frame's delay runs from the sending of its
packet to the arrival of its line. Other arguments go to `egojax live`.
"""

from __future__ import annotations

import argparse
import itertools
import json
import socket
import subprocess
import sys
import tempfile
import threading
import time
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
import psutil

import egojax
from benchmarks.inputs import Inputs, full_size_model
from benchmarks.timing import hardware
from egojax.data.frames import FrameSize
from egojax.data.video_writer import write_video

FPS, SIZE, _LOOP_SECONDS = 30, FrameSize(1280, 960), 10


def _serve(server: socket.socket, video: Path, frames: int, sent: list[float]) -> None:
    """As FLV, which states each packet's length, so that its reader need not wait for the next."""
    connection, _ = server.accept()
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    options = {"flush_packets": "1", "flvflags": "no_duration_filesize"}
    with (
        connection,
        av.open(str(video)) as source,
        av.open(connection.makefile("wb", buffering=0), "w", "flv", options=options) as out,
    ):
        stream = out.add_stream_from_template(source.streams.video[0])
        packets = [(bytes(p), p.is_keyframe) for p in source.demux(video=0) if p.size]
        start = time.perf_counter()
        for number, (data, is_key) in zip(range(frames), itertools.cycle(packets)):
            packet = av.Packet(data)
            packet.stream, packet.is_keyframe = stream, is_key
            packet.time_base, packet.pts, packet.dts = Fraction(1, FPS), number, number
            time.sleep(max(start + number / FPS - time.perf_counter(), 0))
            sent.append(time.perf_counter())
            out.mux(packet)


def measure(model: Path, video: Path, minutes: float, more: list[str]) -> dict[str, Any]:
    frames, sent, delays, memory = round(minutes * 60 * FPS), list[float](), [], {}
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=_serve, args=(server, video, frames, sent), daemon=True).start()
        url = f"tcp://127.0.0.1:{server.getsockname()[1]}"
        words = [str(Path(sys.executable).with_name("egojax")), "live", str(model), url, *more]
        with psutil.Popen(words, stdout=subprocess.PIPE) as job:
            for line in job.stdout:
                frame = json.loads(line)["frame"]
                delays.append((frame, time.perf_counter() - sent[frame]))
                if (tenth := 10 * frame // frames) not in memory:
                    memory[tenth] = round(job.memory_info().rss / 1e6)
    first, (minute, milliseconds) = delays[0][0], np.array(delays).T * [[1 / 60 / FPS], [1000]]
    return {
        "seconds to the first answer": round(first / FPS + delays[0][1], 2),
        "answers a second after that": round(len(delays) / (sent[-1] - sent[first] + 1 / FPS), 1),
        "delay in ms, median and 95%": np.percentile(milliseconds, [50, 95]).round(1).tolist(),
        "share within 50 ms": round(np.mean(milliseconds <= 50), 3),
        "answers in each minute": np.bincount(minute.astype(int)).tolist(),
        "MB at each tenth": list(memory.values()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=1.0)
    parser.add_argument("--config", default="live_gaze_finetune", help="run with random weights")
    parser.add_argument("--video", type=Path, help="to take pictures from (default: generated)")
    args, more = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        images = Inputs(folder, True, args.video, "float32").frames(SIZE)
        with write_video(video := folder / "loop.mp4", SIZE, FPS) as write:
            for number, image in enumerate(itertools.islice(images, _LOOP_SECONDS * FPS)):
                write(image, number / FPS)
        rate = 8 * video.stat().st_size / _LOOP_SECONDS / 1e6
        print(f"{hardware()}; {args.config}; {rate:.1f} Mbit/s", flush=True)
        model = egojax.export(full_size_model(args.config, "float32"), folder / "model")
        for figure, value in measure(model, video, args.minutes, more).items():
            print(f"{figure}: {value}")


if __name__ == "__main__":
    main()
