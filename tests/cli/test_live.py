"""`egojax live` on real streams, which the tests serve on 127.0.0.1."""

import contextlib
import functools
import itertools
import json
import os
import signal
import socket
import subprocess
import threading
import time
from types import SimpleNamespace

import av
import numpy as np
import pytest
import simplejpeg

from egojax.cli import main
from egojax.data.live_source import LiveSource
from egojax.data.video import Video
from tests.helpers import EGOJAX, encode, noise, wandering


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    def without_delay(stream):
        stream.codec_context.options = {"tune": "zerolatency", "g": "10"}

    return encode(tmp_path_factory.mktemp("live") / "a.ts", noise(40), set_up=without_delay)


@contextlib.contextmanager
def served(data, then_hang=False):
    done = threading.Event()

    def send():
        with contextlib.suppress(OSError), server.accept()[0] as connection:
            connection.sendall(data)
            if then_hang:
                done.wait()

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=send, daemon=True).start()
        yield f"tcp://127.0.0.1:{server.getsockname()[1]}"
        done.set()


def live(capfd, *words):
    status = main(["live", *map(str, words)])
    out, err = capfd.readouterr()
    return status, [json.loads(line) for line in out.splitlines()], err


def test_a_file_a_url_and_a_pipe_give_predicts_gaze(
    causal_model, causal_folder, video, tmp_path, capfd
):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=(video.read_bytes(),), daemon=True).start()
    expected = causal_model.predict(video)
    with served(video.read_bytes()) as url:
        for source in (video, url, pipe):
            status, lines, err = live(capfd, causal_folder, source, "--every-frame")
            assert status == 0 and f"{source}: ended; 40 frames answered, 0 skipped" in err
            assert list(lines[0]) == ["frame", "time", "x", "y", "confidence"]
            table = np.array([list(line.values()) for line in lines])
            np.testing.assert_allclose(table[:, 1], expected.time, atol=1e-6)
            np.testing.assert_allclose(table[:, 2:4], expected.gaze, atol=0.006)


def test_a_slow_reader_gets_the_newest_frame(video):
    with served(video.read_bytes()) as url:
        source, taken = LiveSource(url, 30), []
        for number, frame in source:
            taken.append((number, frame.time))
            while not source._over:  # As long as the decoder needs for the rest.
                time.sleep(0.01)
    assert len(taken) <= 2 and taken[-1] == (39, pytest.approx(39 / 25))


def test_skipped_frames_are_counted(causal_folder, video, capfd, monkeypatch):
    frames = list(enumerate(Video(video)))
    monkeypatch.setattr(LiveSource, "__iter__", lambda _: (frames[i] for i in (2, 3, 9)))
    monkeypatch.setattr(LiveSource, "layout", Video(video).layout, raising=False)
    _, lines, err = live(capfd, causal_folder, "-")
    assert [line["frame"] for line in lines] == [2, 3, 9] and "3 frames answered, 7 skipped" in err


def test_a_large_stream_is_shrunk_and_answered_in_its_own_pixels(
    causal_model, causal_folder, tmp_path, capfd
):
    picture = wandering(1)[0].repeat(5, 0).repeat(9, 1)
    video = encode(tmp_path / "large.ts", [picture])
    with served(video.read_bytes()) as url:
        _, (line,), _ = live(capfd, causal_folder, url, "--dtype=float32")
    assert [line["x"], line["y"]] == pytest.approx(causal_model.predict(video).gaze[0], abs=1)


def test_a_stream_may_be_joined_midway_and_lose_packets(causal_folder, video, capfd):
    packets = np.frombuffer(video.read_bytes(), np.uint8).reshape(-1, 188)
    kept = np.delete(packets, np.r_[3:30, 200:205], 0)
    with served(kept.tobytes()) as url:
        status, lines, _ = live(capfd, causal_folder, url, "--every-frame")
    assert status == 0 and 20 <= len(lines) < 40


def test_mjpeg_is_timed_by_its_arrival(monkeypatch):
    jpeg = simplejpeg.encode_jpeg(noise(1)[0])
    part = b"--ffmpeg\r\nContent-type: image/jpeg\r\nContent-length: %d\r\n\r\n" % len(jpeg)
    clock = SimpleNamespace(monotonic=itertools.count(500, 0.1).__next__)
    monkeypatch.setattr("egojax.data.live_source.time", clock)
    with served((part + jpeg + b"\r\n") * 30 + b"--ffmpeg\r\n", then_hang=True) as url:
        number, frame = next(each for each in LiveSource(url, 30) if each[0] >= 20)
    assert frame.time == pytest.approx(number / 10)


def test_a_clock_that_restarts_goes_on(video):
    short = video.read_bytes()
    with served(short + short) as url:
        times = [frame.time for _, frame in LiveSource(url, 30, every_frame=True)]
    np.testing.assert_allclose(times, np.arange(80) / 25, atol=1e-6)


def test_a_stall_is_reported_and_the_overlay_is_kept(causal_folder, video, tmp_path, capfd):
    with served(video.read_bytes(), then_hang=True) as url:
        words = url, "--timeout=3", "--every-frame", f"--overlay={tmp_path}/o.mp4"
        status, lines, err = live(capfd, causal_folder, *words)
    assert status == 1 and f"{url}: stalled, with no frame for 3 s" in err
    assert len(list(Video(tmp_path / "o.mp4"))) == len(lines) > 30


def test_bad_sources_are_named(causal_folder, run, video, tmp_path, capfd):
    with socket.create_server(("127.0.0.1", 0)) as gone:
        closed = f"127.0.0.1:{gone.getsockname()[1]}"
    overlay = f"--overlay={tmp_path}/o.mp4"
    with served(b"no video " * 99) as text:
        for words, cause in (
            (
                [f"http://me:secret@{closed}/a?key=secret"],
                f"http://{closed}/a: could not be opened",
            ),
            ([text, overlay], f"{text}: could not be opened"),
            (["rtsp:/me:pa/secret@a/b"], "rtsp:/a/b: no such file"),
            (["missing.mp4"], "missing.mp4: no such file"),
            (["file://a.mp4"], "not a stream's protocol"),
            ([video, f"--overlay={video}"], "a new .mp4 file"),
            ([video, "--timeout=0"], "--timeout is 0"),
        ):
            status, lines, err = live(capfd, causal_folder, *words)
            assert (status, lines) == (1, []) and cause in err and "secret" not in err
    assert not list(tmp_path.iterdir())
    assert "needs later frames" in live(capfd, run, video)[2]


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGHUP])
def test_ctrl_c_leaves_a_playable_overlay(causal_folder, video, tmp_path, stop, request):
    words = [EGOJAX, "live", causal_folder, "-", "--every-frame", f"--overlay={tmp_path}/o.mp4"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    # Under a shell's `&` or `nohup` the signal is ignored, and a child would inherit that.
    request.addfinalizer(functools.partial(signal.signal, stop, signal.signal(stop, lambda *_: 0)))
    with subprocess.Popen(words, **pipes) as job:
        job.stdin.write(video.read_bytes())
        job.stdin.flush()  # It stays open, so only flushed lines can arrive.
        assert [json.loads(job.stdout.readline())["frame"] for _ in range(20)] == list(range(20))
        job.send_signal(stop)
        assert job.wait(60) == 130
        lines, errors = 20 + len(job.stdout.readlines()), job.stderr.read().decode()
    assert f"standard input: stopped; {lines} frames answered" in errors
    with av.open(tmp_path / "o.mp4") as overlay:
        assert len(list(overlay.decode(video=0))) == lines
