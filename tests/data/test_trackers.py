"""Each tracker's real sample against its known values, and the same files edited and damaged."""

import gzip
import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from egojax import UserError, read_gaze
from egojax.data.video import Video
from tests.helpers import NEON_VIDEO, RESAVED, encode, noise, resave

NEON_SIZE = {"size": (1600, 1200)}


def counts(track):
    return {
        str(k): int(n) for k, n in zip(*np.unique(track.types(), return_counts=True), strict=True)
    }


def assert_at(track, known):
    np.testing.assert_allclose(track.position[list(known)], list(known.values()), atol=1e-5)


@pytest.mark.parametrize("with_video", [False, True])
@pytest.mark.parametrize("name", ["gaze ps1.raw", "gaze_200hz.raw"])
def test_neon(real_data, name, with_video):
    track = read_gaze(real_data / "neon" / name, real_data / NEON_VIDEO if with_video else None)
    assert track.types() == ["untracked"] * 31 + ["unknown"] * 113
    assert_at(
        track, {31: (0.514209, 0.747343), 72: (0.509489, 0.470824), 143: (0.543732, 0.845063)}
    )


def test_neon_that_is_not_worn_or_not_whole(real_data, tmp_path):
    folder = shutil.copytree(real_data / "neon", tmp_path / "neon", copy_function=shutil.copyfile)
    (folder / "worn ps1.raw").write_bytes(b"\xff" * 300 + b"\0" * 339)
    assert set(read_gaze(folder / "gaze ps1.raw").types()[90:]) == {"untracked"}
    (folder / "gaze ps1.time").write_bytes((folder / "gaze ps1.time").read_bytes()[800:])
    with pytest.raises(UserError, match="639 samples, 539 times"):
        read_gaze(folder / "gaze ps1.raw")


def test_neons_export(real_data):
    track = read_gaze(real_data / "exports/pupil_neon_csv/gaze.csv", **NEON_SIZE)
    assert counts(track) == {"untracked": 28, "out_of_frame": 21, "unknown": 6, "fixation": 5}
    assert not track.tracked[:28].any()
    assert_at(track, {40: (0.556660, 1.059100)})


def test_invisibles_export(real_data, tmp_path):
    path = shutil.copyfile(real_data / "exports/pupil_cloud_invisible/gaze.csv", tmp_path / "a.csv")
    with pytest.raises(UserError, match=r"world_timestamps\.csv"):
        read_gaze(path, size=(1088, 1080))
    shutil.copyfile(path, tmp_path / "world_timestamps.csv")  # A frame for each sample.
    track = read_gaze(path, size=(1088, 1080))
    assert counts(track) == {"fixation": 52, "unknown": 53, "untracked": 95}
    assert_at(track, {0: (0.445170, 0.486220)})


def test_core(real_data):
    track = read_gaze(real_data / "exports/pupil_core/gaze_positions.csv")
    assert not track.tracked[:347].any()
    assert_at(track, {347: (0.458916, 0.714522), 349: (0.464732, 0.661570)})


def test_tobii(real_data, tmp_path):
    second = real_data / "exports/tobii_glasses2/livedata.json.gz"
    assert_at(read_gaze(second, fps=25), {0: (0.5277, 0.4007)})
    (tmp_path / "plain").write_bytes(gzip.decompress(second.read_bytes()))
    assert read_gaze(tmp_path / "plain", fps=25).types() == read_gaze(second, fps=25).types()
    third = real_data / "exports/tobii_glasses3/gazedata.gz"
    rows = [json.loads(line) for line in gzip.decompress(third.read_bytes()).splitlines()]
    track = read_gaze(third, fps=50)
    assert_at(track, {0: (0.5722, 0.5182)})
    for frame, position in enumerate(track.position):
        nearest = min(rows, key=lambda row: abs(row["timestamp"] - frame / 50))
        np.testing.assert_allclose(position, nearest["data"].get("gaze2d", (np.nan, np.nan)))


def test_ego4d(real_data, tmp_path):
    track = read_gaze(real_data / "ego4d/gaze/sample.csv")
    assert_at(track, {0: (0.442296, 0.559671), 1: (0.452313, 0.562886)})
    assert track.types() == ["fixation"] * 2
    rows = [(0, 0.5), (1, 0.53), (2, 0.57), (9, 0.9)]  # Moves of 33 px and 44 px, then a gap.
    text = "".join(f"{frame / 30},{x},0.25\n" for frame, x in rows)
    (tmp_path / "e.mp4").write_text(f"canonical_timestamp_s,norm_pos_x,norm_pos_y\n{text}")
    types = read_gaze(tmp_path / "e.mp4").types()
    assert types[:3] == ["fixation", "fixation", "saccade"]
    assert types[5:] == ["untracked"] * 3 + ["fixation"] * 2


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("aria/general_eye_gaze.csv", "radians"),
        ("aria/generalized_gaze.csv", "radians"),
        ("marker_mapper/gaze.csv", "surface.*Timeseries Data"),
        ("pupil_neon_csv/gaze.csv", "--gaze-size 1600x1200 for Neon"),
        ("pupil_neon_csv/world_timestamps.csv", "not a gaze file"),
        ("tobii_glasses3/gazedata.gz", "--video, or --fps"),
    ],
)
def test_real_files_that_need_more(real_data, name, cause):
    with pytest.raises(UserError, match=cause):
        read_gaze(real_data / "exports" / name)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """At a variable rate, with a pause."""
    times = np.cumsum([0, *[20, 60] * 10, 400, *[40] * 19])
    return encode(tmp_path_factory.mktemp("video") / "walk.mp4", noise(41, 240, 320), times)


def test_a_videos_times_are_the_same_without_decoding(video, real_data):
    for path in (video, real_data / NEON_VIDEO):
        np.testing.assert_allclose(Video(path).times(), [f.time for f in Video(path)], atol=1e-9)


def test_an_export_and_a_video_that_do_not_belong_together(real_data, video):
    with pytest.raises(UserError, match="60 times for a video of 41 frames"):
        read_gaze(real_data / "exports/pupil_neon_csv/gaze.csv", video, **NEON_SIZE)
    with pytest.raises(UserError, match=r"own world\.mp4"):
        read_gaze(real_data / "exports/pupil_core/gaze_positions.csv", video)


def ramp(header="time [s],x [px],y [px]", start=0.0, unit=1.0, scale=(1, 1), gap=range(0)):
    """200 samples a second, whose x is a quarter of the frame for each second."""
    rows = (
        f"{(start + i / 200) * unit:.4f},{(40 + i * 0.4) * scale[0]:.5f},{60 * scale[1]:.5f}"
        for i in range(400)
        if i not in gap
    )
    return "\n".join([header, *rows]) + "\n"


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (ramp(), {}),
        (ramp("Timestamp,Gaze_X,Gaze_Y"), {}),
        (ramp("time_ms,x_pos,y_pos", unit=1000), {"time_unit": "ms"}),
        (ramp("timestamp_ns,gaze_x_px,gaze_y_px", unit=10**9), {}),
        (ramp("time (\u00b5s),x,y", unit=10**6), {}),
        (ramp("t,x,y", unit=1000), {"time_unit": "ms"}),
        (ramp(start=1216), {"start": "1216"}),
        (ramp(scale=(5, 5)), NEON_SIZE),
        (ramp("time,x,y", scale=(1 / 320, 1 / 240)), {"origin": "top-left"}),
        (ramp("time,x,y", scale=(1 / 320, 3 / 240)), {"origin": "bottom-left"}),
    ],
    ids=range(10),
)
def test_a_plain_table_is_aligned_by_time(video, tmp_path, text, options):
    (tmp_path / "gaze.csv").write_text(text, encoding="utf-8")
    x, y = read_gaze(tmp_path / "gaze.csv", video, **options).position.T
    np.testing.assert_allclose(x, 0.125 + Video(video).times() / 4, atol=1e-4)
    np.testing.assert_allclose(y, 0.25, atol=1e-4)


def test_gaps_and_blinks_stay_untracked(video, tmp_path):
    (path := tmp_path / "gaze.csv").write_text(ramp(gap=range(50, 120)))
    times = Video(video).times()
    assert (read_gaze(path, video).tracked == ((times < 0.296) | (times > 0.549))).all()
    path.write_text(
        "frame,x,y,type,valid\n0,200,9,Blink,1\n1,0,0,,1\n2,,,,1\n3,200,9,,0\n4,-1,-1,,1\n5,200,9,,1"
    )
    assert np.flatnonzero(read_gaze(path, video).tracked).tolist() == [5]


def test_what_the_gaze_command_prints_reads_back(real_data, tmp_path):
    (tmp_path / "gaze.csv").write_text(
        "".join(read_gaze(real_data / "neon/gaze ps1.raw").csv_lines())
    )
    track = read_gaze(real_data / "neon/gaze ps1.raw")
    np.testing.assert_allclose(read_gaze(tmp_path / "gaze.csv").position, track.position, atol=1e-6)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ramp("time,x,y", scale=(0.3, 0.3)), "several units; pass --gaze-units"),
        (ramp("time,x,y", scale=(1 / 320, 1 / 240)), "--gaze-origin"),
        (ramp("time,x,y", unit=1000), "--gaze-time-unit"),
        (ramp("time,x [deg],y [deg]"), "not in pixels or fractions"),
        (ramp("time,x_rad,y_rad"), "not in pixels or fractions"),
        (ramp(scale=(5, 5)), "outside the frame.*--gaze-size"),
        (ramp(start=1216), "does not overlap.*--gaze-start"),
        (ramp(start=1), "does not overlap.*--gaze-start"),
        (ramp(start=-5), "does not overlap.*--gaze-start"),
        ("frame,x,y\n" + "".join(f"{i},200,9\n" for i in range(1, 42)), "--gaze-start 1"),
        ("time,x left,y left,x right,y right\n0,1,1,1,1\n", "'x left' and 'x right'"),
        ("x,y\n200,200\n", "no column for the time"),
        ("frame,x,y\n", "no rows"),
        ("frame,x,y\n0,200,9\n\n1,2oo,9\n", "line 4: x is '2oo', which is not a number"),
        ("frame,x,y\n0,200,9\n1,200\n", "line 3: has 2 columns"),
        ("frame;x;y\n0;1,200;9\n1;990;9\n", "thousands or decimals"),
        ("frame;x;y\n0;1.200;9\n1;990;9\n", "thousands or decimals"),
        ("time ms;x;y\n960;200;9\n1,000;200;9\n100,000;200;9", "thousands or decimals"),
        ("time ns,x,y\n1.62939E+18,200,9\n", "rounded as spreadsheets do"),
        ("time us,x,y\n1.23456E+11,200,9\n", "rounded as spreadsheets do"),
        (ramp("time ms,x,y"), "only 0.005 ms apart"),
        ('frame,x,y,note\n0,200,9,"door\n1,200,9,\n', "line 2: a quote is not closed"),
        ("frame,x,y\n0,200,9\n80,200,9\n", "frame 0 to 80, the video to 40"),
        (ramp("time,x px,y deg"), "same units"),
        ("frame,x,y,type\n0,0.5,0.2,fixation\n", "--gaze-origin"),
    ],
    ids=range(25),
)
def test_nothing_is_guessed(video, tmp_path, text, cause):
    (tmp_path / "gaze.csv").write_text(text)
    with pytest.raises(UserError, match=rf"gaze\.csv.*{cause}"):
        read_gaze(tmp_path / "gaze.csv", video)


@pytest.mark.parametrize("how", RESAVED)
@pytest.mark.parametrize(
    "name", ["exports/pupil_neon_csv/gaze.csv", "exports/pupil_core/gaze_positions.csv"]
)
def test_a_table_reads_the_same_however_it_was_saved(real_data, tmp_path, name, how):
    for table in (real_data / name).parent.iterdir():
        (tmp_path / table.name).write_bytes(resave(table.read_text(), how))
    options = NEON_SIZE if "neon" in name else {}
    clean = read_gaze(real_data / name, **options)
    again = read_gaze(tmp_path / (real_data / name).name, **options)
    assert list(again.csv_lines()) == list(clean.csv_lines())


def rising(kind):
    """Each format, with gaze that tells the time: x is 0.1 + t / 4."""
    header, row = {
        "plain": ("time,x,y", "{t},{px},300"),
        "ego4d": ("canonical_timestamp_s,norm_pos_x,norm_pos_y", "{t},{x},0.5"),
        "core": ("world_index,confidence,norm_pos_x,norm_pos_y", "{frame},1,{x},0"),
        "cloud": ("timestamp [ns],gaze x [px],gaze y [px],worn", "{us}000,{px},9,1"),
        "tobii2": ('{"ts":0,"s":0,"vts":0}\n' * 3, '{{"ts":{us},"s":0,"gp":[{x},0.5]}}'),
        "tobii3": ("", '{{"type":"gaze","timestamp":{t},"data":{{"gaze2d":[{x},0.5]}}}}'),
    }[kind]
    rows = [
        row.format(t=i / 100, us=i * 10**4, frame=round(i / 4), x=0.1 + i / 400, px=160 + 4 * i)
        for i in range(200)
    ]
    return "\n".join([header, *rows]).encode()


@pytest.mark.parametrize("kind", ["plain", "ego4d", "core", "cloud", "tobii2", "tobii3"])
@given(place=st.floats(0, 1), removed=st.integers(0, 300), added=st.binary(max_size=6))
def test_damage_gives_an_error_or_stays_where_it_is(tmp_path, kind, place, removed, added):
    data, path = rising(kind), tmp_path / "gaze"
    at = int(place * len(data))
    options = {"fps": 25, "start": 0} | (NEON_SIZE if kind in ("plain", "cloud") else {})
    path.write_bytes(data)
    assert read_gaze(path, **options).tracked[:50].all()
    path.write_bytes(data[:at] + added + data[at + removed :])
    try:
        track = read_gaze(path, **options)
    except UserError as error:
        assert str(path) in str(error) and "\n" not in str(error)
        return
    x = track.position[:50, 0]
    assert (np.abs(x - (0.1 + np.arange(len(x)) / 100)) > 0.0126).sum() <= 2
