"""Trackers' own clocks and events, and the exports of analysis programs."""

import collections
import json
import shutil

import numpy as np
import pytest

from egojax import UserError, read_gaze
from egojax.cli import main
from egojax.data.trackers.pupil import companions, native_gaze_file
from tests.helpers import NEON_VIDEO, REAL_DATA, encode, noise

HD = (1920, 1080)


@pytest.fixture(scope="module")
def files():
    if not (folder := REAL_DATA.parent / "faults" / "files").is_dir():
        pytest.skip("third-party sample files are not in ../shared; they cannot be bundled")
    return folder


def copied(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / folder.name, copy_function=shutil.copyfile)
    for path in (copy, *copy.rglob("*/")):
        path.chmod(0o755)
    return copy


def assert_at(track, known):
    np.testing.assert_allclose(track.position[list(known)], list(known.values()), atol=1e-5)


def test_neons_blinks_fixations_and_saccades(real_data):
    track = read_gaze(gaze := real_data / "neon_events/gaze ps1.raw")
    expected = {"fixation": 206, "saccade": 40, "unknown": 8, "untracked": 38}
    assert collections.Counter(track.types()) == expected
    assert not track.tracked[[*range(114, 121), *range(188, 196)]].any()
    others = {path for path in gaze.parent.iterdir() if path.suffix != ".mp4"} - {gaze}
    assert set(companions(gaze)) == others


@pytest.mark.parametrize("layout", ["[(", "[('start', 'int64')]", "'O'"])
def test_neons_events_need_their_layout(real_data, tmp_path, layout):
    folder = copied(real_data / "neon_events", tmp_path)
    (folder / "blinks.dtype").write_text(layout)
    with pytest.raises(UserError, match=r"blinks\.dtype: does not describe"):
        read_gaze(folder / "gaze ps1.raw")


def test_neons_parts_are_joined_by_time(tmp_path):
    times = 10**18 + np.arange(400) * 10**7
    points = np.c_[np.arange(400) * 4, np.full(400, 600)].astype("<f4")
    for part, rows in {1: slice(0, 250), 3: slice(250, 400), 4: slice(0, 0)}.items():
        times[rows].tofile(tmp_path / f"gaze ps{part}.time")
        points[rows].tofile(tmp_path / f"gaze ps{part}.raw")
    video = encode(tmp_path / "Neon Scene Camera v1 ps2.mp4", noise(25))
    times[200:300:4].tofile(video.with_suffix(".time"))
    track = read_gaze(native_gaze_file(video, "2"), video)
    np.testing.assert_allclose(track.position[:, 0] * 1600, np.arange(800, 1200, 16))
    assert tmp_path / "gaze ps3.raw" in companions(tmp_path / "gaze ps1.raw")


@pytest.mark.parametrize("column", ["timestamp [ns]", "timestamp"])
@pytest.mark.parametrize("name", ["world", "scene"])
def test_neon_player(files, tmp_path, name, column):
    folder = copied(files / "neon-player", tmp_path)
    text = (folder / "world_timestamps.csv").read_text()
    (folder / "world_timestamps.csv").write_text("timestamp [ns]\n1\n")  # Of another video.
    (folder / f"{name}_timestamps.csv").write_text(text.replace("timestamp [ns]", column))
    video = (folder / "world.mp4").rename(folder / f"{name}.mp4")
    track = read_gaze(folder / "gaze.csv", video)
    assert_at(track, {72: (0.469237, 0.565427), 74: (0.466258, 0.532497)})
    assert folder / f"{name}_timestamps.csv" in companions(folder / "gaze.csv")


@pytest.mark.parametrize("export", ["exports/000", "exports-trimmed"])
@pytest.mark.parametrize("clock", ["world_timestamps.npy", "world_lookup.npy"])
def test_core_after_a_camera_gap(files, tmp_path, export, clock):
    folder = copied(files / "core-camera-gap", tmp_path)
    gaze = folder / export / "gaze_positions.csv"
    next(path for path in folder.glob("*.npy") if path.name != clock).unlink()
    for video in (folder / "world.mp4", None):
        assert_at(read_gaze(gaze, video), {70: (0.345011, 0.423932), 100: (0.555414, 0.612889)})
    assert companions(gaze) == [folder / clock]
    (folder / clock).unlink()
    with pytest.raises(UserError, match=r"gap in the video.*world_timestamps\.npy"):
        read_gaze(gaze, folder / "world.mp4")


def test_core_without_confidence(tmp_path):
    (tmp_path / "g.csv").write_text("world_index,norm_pos_x,norm_pos_y\n1,0.5,0.25\n")
    assert_at(read_gaze(tmp_path / "g.csv"), {1: (0.5, 0.75)})


@pytest.mark.parametrize("kind", ["glasses 3", "pro lab"])
def test_tobii_counts_from_the_containers_zero(tmp_path, kind):
    video = encode(tmp_path / "scenevideo.mp4", noise(10), 200 + 40 * np.arange(10))
    lines = ["Recording timestamp\tGaze point X\tGaze point Y"] if kind == "pro lab" else []
    for time in np.arange(50) / 50:
        row = {"type": "gaze", "timestamp": time, "data": {"gaze2d": [0.1 + time / 4, 0.5]}}
        cells = f"{time * 1e6:.0f}\t{6.4 + time * 16}\t24"
        lines.append(cells if kind == "pro lab" else json.dumps(row))
    (tmp_path / "gaze").write_text("\n".join(lines))
    x = read_gaze(tmp_path / "gaze", video).position[:, 0]
    np.testing.assert_allclose(x, 0.15 + np.arange(10) / 100)
    assert read_gaze(tmp_path / "gaze", video, start=0).position[0, 0] == pytest.approx(0.1)


@pytest.mark.parametrize(
    "renamed",
    [
        {},
        {"Sensor": "Other"},
        {"Eye Tracker": ""},
        {"Recording timestamp [ms]": "Recording timestamp", " [MCS px]": ""},
        {"Recording timestamp": "time", " [MCS px]": "", "Gaze point ": ""},
    ],
)
def test_tobii_pro_lab(files, tmp_path, renamed):
    text = (files / "tobii-pro-lab/export.tsv").read_text(encoding="utf-8")
    for old, new in renamed.items():
        text = text.replace(old, new)
    (tmp_path / "export.tsv").write_text(text, encoding="utf-8")
    track = read_gaze(tmp_path / "export.tsv", fps=25)
    assert_at(track, {2: (0.426563, 0.635185), 18: (0.527604, 0.611111)})
    assert track.types() == ["fixation"] * 21


@pytest.mark.parametrize("extra", ["pup_diam_l", "L POR X [px]"])
def test_glassestools(files, tmp_path, extra):
    text = (files / "glassestools/gazeData.tsv").read_text()
    (tmp_path / "gazeData.tsv").write_text(text.replace("pup_diam_l", extra))
    track = read_gaze(tmp_path / "gazeData.tsv", size=HD)
    rows = np.genfromtxt(files / "glassestools/gazeData.tsv", skip_header=1)
    first = rows[(rows[:, 0] >= 0) & (rows[:, 1] == 0), 16:18].mean(0) / HD
    assert_at(track, {0: first, 5: (0.352675, 0.346300), 30: (0.491850, 0.486100)})
    assert track.source == "glassesTools; columns gaze_pos_vid_x, gaze_pos_vid_y, frame_idx"


def test_a_second_clock_is_asked_about(files):
    path, options = files / "second-clock/gazeData.tsv", {"fps": 25, "origin": "top-left"}
    with pytest.raises(UserError, match=r"'seconds' and 'vts time' disagree by up to 0\.52 s"):
        read_gaze(path, **options)
    track = read_gaze(path, columns="time=vts_time", time_unit="us", **options)
    assert_at(track, {25: (0.492900, 0.434000)})


POINT_OF_REGARD = ",".join(f"{a}=Point of Regard Binocular {a} [px]" for a in "xy")


@pytest.mark.parametrize("columns", [None, f"{POINT_OF_REGARD},time=Video Time [h:m:s:ms]"])
def test_begaze_raw_data(files, columns):
    path = files / "begaze-raw-data/raw_data.txt"
    track = read_gaze(path, fps=24, size=(1280, 960), columns=columns)
    np.testing.assert_allclose(track.position[1470] * (1280, 960), (676.81, 41.68), atol=0.005)
    assert track.types()[1470] == "fixation"


def test_begaze_without_frames(files):
    with pytest.raises(UserError, match="again, with the frame counter"):
        read_gaze(files / "begaze-no-frame/samples.txt")


def test_a_file_with_no_usable_sample_is_refused(tmp_path):
    (tmp_path / "g.csv").write_text("frame_num,tracking_timestamp_us,x,y\n0,6061606364,667.4,\n")
    with pytest.raises(UserError, match="no frame has a usable sample"):
        read_gaze(tmp_path / "g.csv", fps=30)


def test_other_json_is_not_taken_for_tobiis(tmp_path):
    (tmp_path / "g.jsonl").write_text('{"frame_index": 0, "gaze_centre_in_pixels": [1, 2]}\n')
    with pytest.raises(UserError, match="JSON with the keys frame_index, gaze_centre_in_pixels;"):
        read_gaze(tmp_path / "g.jsonl", fps=30)


@pytest.mark.parametrize(
    "name",
    [
        "neon/gaze_200hz.raw",
        "exports/pupil_core/gaze_positions.csv",
        "exports/tobii_glasses2/livedata.json.gz",
        "exports/tobii_glasses3/gazedata.gz",
        "ego4d/gaze/sample.csv",
        "egoexo4d/takes/cpr/eye_gaze/general_eye_gaze_2d.csv",
        "egtea/gaze_data/gaze_data/P02-R06-GreekSalad.txt",
    ],
)
def test_an_option_is_applied_or_refused(real_data, name):
    def outcome(**options):
        try:
            return list(read_gaze(real_data / name, fps=24, **options).csv_lines())
        except UserError as error:
            assert "--gaze-" in str(error) or "not a gaze file" in str(error)

    assert (usual := outcome())
    for option in (
        {"size": (1500, 1500)},
        {"time_unit": "ms"},
        {"columns": "x=a"},
        {"start": 9999},
    ):
        assert outcome(**option) != usual
    for option, values in {"origin": "top-left bottom-left", "units": "pixels fractions"}.items():
        assert [outcome(**{option: value}) == usual for value in values.split()].count(True) == 1


def test_the_command_takes_a_recordings_folder(real_data, tmp_path, capsys):
    main(["gaze", str(real_data / "neon")])
    track = read_gaze(real_data / "neon/gaze_200hz.raw", real_data / NEON_VIDEO)
    assert capsys.readouterr().out == "".join(track.csv_lines())
    for name, x in {"a": 16, "b": 32}.items():
        encode(tmp_path / f"{name}.mp4", noise(1))
        (tmp_path / f"{name}.csv").write_text(f"frame,x px,y px\n0,{x},12\n")
    assert main(["gaze", str(tmp_path)])
    assert "give one of them as --video" in capsys.readouterr().err
    main(["gaze", str(tmp_path), "--video", str(tmp_path / "b.mp4")])
    assert capsys.readouterr().out.endswith("0,0.500000,0.250000,unknown\n")
