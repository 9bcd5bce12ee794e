"""Which samples each frame takes, against a search through all of them."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from egojax import UserError, read_gaze
from egojax.data.trackers.samples import GazeOptions, Scene, by_frame, by_time, track_of
from tests.helpers import encode, noise

MS = 10**6
NOWHERE = (np.nan, np.nan)
fractions = st.integers(1, 99).map(lambda n: n / 100)
samples = st.lists(
    st.tuples(st.integers(-100, 900), fractions, fractions, st.booleans()), min_size=1, max_size=40
)
# Variable rates and pauses, in milliseconds.
frame_times = st.lists(st.integers(5, 150), min_size=1, max_size=12).map(
    lambda steps: np.cumsum([0, *steps])
)


def mean_of(rows):
    points = [(x, y) for _, x, y, valid in rows if valid]
    return np.mean(points, 0) if points else NOWHERE


def nearest(rows, moment):
    """Of two samples that are equally near, the earlier counts."""
    distance, time = min((abs(row[0] - moment), row[0]) for row in rows)
    return mean_of([row for row in rows if row[0] == time and distance <= 50])


def as_track(rows):
    return track_of(np.array([row[1:3] for row in rows]), np.array([row[3] for row in rows]))


@given(samples, frame_times, st.sampled_from([0, 1_760_676_790_465_965_534]))
def test_a_frame_takes_the_nearest_sample_on_any_clock(rows, frames, epoch):
    times = np.array([row[0] for row in rows]) * MS + epoch
    arguments = (Path("gaze"), as_track(rows), times, Scene(GazeOptions()), frames * MS + epoch)
    if all(abs(row[0] - frame) > 50 for row in rows for frame in frames):
        with pytest.raises(UserError, match="does not overlap"):
            by_time(*arguments)
    else:
        np.testing.assert_allclose(by_time(*arguments).position, [nearest(rows, f) for f in frames])


@given(samples)
def test_a_frame_takes_the_mean_of_its_rows(rows):
    track = by_frame(as_track(rows), np.array([row[0] // 100 for row in rows]))
    assert len(track) == max(row[0] for row in rows) // 100 + 1
    for frame, position in enumerate(track.position):
        np.testing.assert_allclose(position, mean_of([r for r in rows if r[0] // 100 == frame]))


def write_plain(folder, rows, frames, start):
    lines = [f"{time + 7000},{x},{y},{valid}" for time, x, y, valid in rows]
    (folder / "gaze").write_text("\n".join(["time [ms],x_norm,y_norm,valid", *lines]))
    return folder / "gaze", {"start": 7000, "origin": "top-left"}


def write_glasses_3(folder, rows, frames, start):
    lines = [
        {
            "type": "gaze",
            "timestamp": (t + start) / 1e3,
            "data": {"gaze2d": [x, y]} if valid else {},
        }
        for t, x, y, valid in rows
    ]
    (folder / "gaze").write_text("\n".join(map(json.dumps, lines)))
    return folder / "gaze", {}


def write_neon(folder, rows, frames, start):
    """In two parts, which are cut wherever `start` says."""
    (frames * MS + 10**18).tofile(folder / "Neon Scene Camera v1 ps1.time")
    for part, own in enumerate(np.split(np.array(rows, float), [start % len(rows) + 1]), 1):
        (own[:, 0].astype(int) * MS + 10**18).tofile(folder / f"gaze ps{part}.time")
        (own[:, 1:3] * (1600, 1200)).astype("<f4").tofile(folder / f"gaze ps{part}.raw")
        own[:, 3].astype("u1").tofile(folder / f"worn ps{part}.raw")
    return folder / "gaze ps1.raw", {}


@pytest.mark.parametrize("write", [write_plain, write_glasses_3, write_neon])
@given(rows=samples, frames=frame_times, start=st.integers(0, 200))
def test_files_are_aligned_to_their_videos_own_times(tmp_path, write, rows, frames, start):
    # A steady drift, since gaze that leaps to and fro is taken for two people's.
    rows = sorted((t, 0.5 + t / 9000, 0.25, valid) for t, _, _, valid in [(0, 0, 0, True), *rows])
    video = encode(tmp_path / "v.mkv", noise(len(frames), 16, 16), frames + start, codec="ffv1")
    path, options = write(tmp_path, rows, frames, start)
    expected = [nearest(rows, frame) for frame in frames]
    np.testing.assert_allclose(read_gaze(path, video, **options).position, expected, atol=1e-6)


@given(st.integers(1, 20), st.integers(1, 20), st.integers(30, 90))
def test_core_skips_the_frames_that_a_gap_would_have_had(tmp_path, before, after, missing):
    counted = np.arange(1 + before + missing + after)
    real = (counted <= before) | (counted > before + missing)
    np.save(tmp_path / "world_timestamps.npy", 5000 + counted[real] / 30)
    rows = [
        f"{5000 + (n + d) / 30},{n},1,{(n + d) / 200},0.5" for n in counted for d in (-0.3, 0.3)
    ]
    header = "gaze_timestamp,world_index,confidence,norm_pos_x,norm_pos_y"
    (tmp_path / "gaze.csv").write_text("\n".join([header, *rows]))
    x = read_gaze(tmp_path / "gaze.csv").position[:, 0]
    np.testing.assert_allclose(x, counted[real] / 200, atol=1e-9)
