import csv
import json
import shutil

import numpy as np
import pytest
from scipy import ndimage

import egojax
from egojax import UserError
from egojax.cli import main
from egojax.data.dataset import Dataset
from egojax.data.raw.annotations import read_segments, read_splits
from egojax.data.raw.recordings import find_recordings
from egojax.data.video import Video
from egojax.data.views import View
from tests.helpers import RESAVED, TINY_FLOW, encode, own_config, resave

RECORDINGS = {  # Frame times in milliseconds, height and width.
    "caf\u00e9 walk": (np.arange(90) * 100 / 3, 96, 128),
    "\u53f0\u6240/slow": (np.arange(45) * 200 / 3, 128, 96),
    "uneven": (np.cumsum([0, *[20, 60] * 37]), 72, 128),
}
SEGMENTS = (
    "recording,start,end,action\n"
    "caf\u00e9 walk,0.5,1.5,Cr\u00e8me\nslow.mp4,0,1.25,=1+1\n"
    "uneven,1,9,cr\u00e8me\nuneven,0.25,1.5,=1+1\n"
)
SPLITS = "recording,wearer,split\ncaf\u00e9 walk,A,train\nslow,A,train\nuneven,B,test\n"


def dot_at(seconds):
    return np.stack([0.15 + seconds * 0.23, 0.5 + 0.3 * np.sin(3 * seconds)], -1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A white dot moves, and the gaze follows it."""
    raw = tmp_path_factory.mktemp("my recordings")
    for name, (times, height, width) in RECORDINGS.items():
        (raw / name).parent.mkdir(exist_ok=True)
        grid = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1) + 0.5
        dots = dot_at(times.astype(int) / 1000) * (width, height)
        images = [np.hypot(*(grid - dot).T).T[..., None].repeat(3, -1) < 7 for dot in dots]
        encode(raw / f"{name}.mp4", [image.astype(np.uint8) * 255 for image in images], times)
        seconds = np.arange(600) / 200
        table = np.column_stack([seconds, dot_at(seconds) * (width, height)])
        np.savetxt(raw / f"{name}.csv", table, "%.3f", ",", header="time,x px,y px", comments="")
    (raw / "segments.csv").write_text(SEGMENTS, encoding="utf-8")
    (raw / "splits.csv").write_text(SPLITS, encoding="utf-8")
    return raw


@pytest.fixture(scope="module")
def prepared(folder, tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    flow = {"flow": True, "flow_side": TINY_FLOW.side, "flow_bound": TINY_FLOW.bound}
    egojax.prepare("recordings", folder, data_dir=data, clip_seconds=1, **flow)
    return data


def test_mixed_rates_and_sizes_are_cut_by_seconds_with_their_gaze(prepared):
    dataset = Dataset(prepared, "recordings")
    sizes = {split: len(clips) for split, clips in dataset.index.splits.items()}
    assert sizes == {"train": 6, "test": 3, "train_actions": 2, "test_actions": 2}
    assert dataset.index.classes == {"action": ["=1+1", "Cr\u00e8me"]}
    assert [clip.length for clip in dataset.clips("test_actions")] == [30, 48]
    for clip in dataset.index.clips:
        assert clip.labels or abs(clip.length - 24) <= 1
        size = clip.width, clip.height
        bright = (
            dataset.render(clip, np.arange(clip.length), View(size, (0, 0), size))[..., 0] > 128
        )
        dots = [np.argwhere(frame).mean(0)[::-1] + 0.5 for frame in bright]
        np.testing.assert_allclose(dataset.gaze(clip).position * size, dots, atol=0.8)
        assert set(dataset.gaze(clip).types()) == {"unknown"} and dataset.gaze(clip).scored.all()


def test_the_frames_beside_the_flow_are_those_of_the_same_moments(prepared):
    dataset = Dataset(prepared, "recordings")
    for clip in dataset.index.clips:
        size, frames = TINY_FLOW.size_for(clip.size), np.arange(clip.length)
        small, resized = (
            dataset.render(clip, frames, View(size, (0, 0), size), with_flow)[..., 0].astype(int)
            for with_flow in (True, False)
        )
        assert (small != resized).any()
        differences = np.abs(small[:, None] - resized).mean((2, 3))
        # At a slow rate, neighbours are the same frame.
        np.testing.assert_array_equal(differences.diagonal(), differences.min(1))


def test_flow_is_the_motion_in_a_stored_frames_time_at_any_rate(tmp_path):
    texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(128, 600, (72, 200)), 4)
    for name, (times, _, _) in zip("abc", RECORDINGS.values(), strict=True):
        times = times[times < 1000].astype(int)  # The picture moves left by 48 px a second.
        greys = [ndimage.shift(texture, (0, -0.048 * t))[:, :96, None].clip(0, 255) for t in times]
        encode(tmp_path / f"{name}.mp4", np.uint8(greys).repeat(3, -1), times)
        (tmp_path / f"{name}.csv").write_text("frame,x px,y px\n0,9,9\n")
    egojax.prepare("recordings", tmp_path, data_dir=tmp_path, flow=True, flow_side=18, flow_bound=2)
    dataset = Dataset(tmp_path, "recordings")
    for clip in dataset.index.clips:
        stored = dataset.render_flow(clip, np.arange(clip.length), View((96, 72), (0, 0), (96, 72)))
        dx = (np.median(stored["flow"][..., 0], (1, 2)) - 127.5) * stored["flow_scale"][:, 0]
        np.testing.assert_allclose(dx, -2, atol=0.5)  # Between source frames it is -1 to -3.2.


@pytest.mark.parametrize("how", RESAVED)
def test_the_tables_read_the_same_however_they_were_saved(folder, tmp_path, how):
    found = find_recordings(folder)
    (tmp_path / "a").write_bytes(resave(SEGMENTS, how))
    (tmp_path / "b").write_bytes(resave(SPLITS, how))
    again, clean = (read_segments(p, found) for p in (tmp_path / "a", folder / "segments.csv"))
    assert [(*s[:3], s.action.lower()) for s in again] == [
        (*s[:3], s.action.lower()) for s in clean
    ]
    assert read_splits(tmp_path / "b", found) == read_splits(folder / "splits.csv", found)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("segments.csv", "recording,start,end,action\nnone,0,1,a", "line 2.*names no recording"),
        ("segments.csv", "recording,start,end,action\nuneven,2,1,a", "not after the start"),
        ("segments.csv", "recording,start,end,action\nuneven,500,900,a", "after the video's end"),
        ("segments.csv", "recording,start,action\nuneven,0,a", "0 columns named 'end'"),
        ("splits.csv", "recording,split\nuneven,train", "has no row for"),
        ("splits.csv", SPLITS.replace("test", "dev"), "line 4: split is 'dev'"),
        ("uneven.csv", "time,x,y\n90,200,9", "does not overlap"),
        ("uneven_gaze.csv", "", r"could be uneven\.csv or uneven_gaze\.csv"),
    ],
)
def test_a_mistake_is_named(folder, tmp_path, name, text, cause):
    raw = shutil.copytree(folder, tmp_path / "raw")
    (raw / name).write_text(text, encoding="utf-8")
    with pytest.raises(UserError, match=cause):
        egojax.prepare(
            "recordings", raw, data_dir=tmp_path / "data", gaze_options={"size": (320, 99)}
        )
    assert not (tmp_path / "data/recordings/1.0.0").exists()


def test_each_recording_can_have_its_own_clock_and_strays_take_no_split(folder, tmp_path):
    (raw := tmp_path / "raw").mkdir()
    shutil.copy(folder / "uneven.mp4", raw / "#1.mp4")
    shutil.copy(folder / "caf\u00e9 walk.mp4", raw / "stray.mp4")
    (raw / "#1.csv").write_text("time,x px,y px\n900.0,64,18\n900.02,64,18\n")
    (raw / "splits.csv").write_text("Video,annotations\nrecording,gaze_start\n#1,900\n")
    index = egojax.prepare("recordings", raw, data_dir=tmp_path, skip_broken=True)
    assert list(index.splits) == ["train", "test"] and list(index.skipped) == ["stray"]
    assert Dataset(tmp_path, "recordings").gaze(index.clips[0]).position[0].tolist() == [0.5, 0.25]


def test_a_model_knows_its_training_videos_in_another_dataset(folder, prepared, tmp_path):
    config = own_config(**{"data.dataset": "recordings", "data.split": "train"})
    model = egojax.train(config, data_dir=prepared, workdir=tmp_path / "run")
    assert egojax.evaluate(model, data_dir=prepared)["overlap"] is None
    swapped = "recording,split\ncaf\u00e9 walk,train\nslow,test\nuneven,test\n"
    (tmp_path / "swapped.csv").write_text(swapped, encoding="utf-8")
    egojax.prepare("recordings", folder, data_dir=tmp_path, splits=tmp_path / "swapped.csv")
    with pytest.raises(UserError, match=r"1 of the 2 clips of test.*--allow-overlap"):
        egojax.evaluate(model, data_dir=tmp_path)
    assert egojax.evaluate(model, data_dir=tmp_path, allow_overlap=True)["overlap"]


@pytest.mark.acceptance
def test_fine_tuning_takes_the_models_size_and_new_classes(
    action_run, action_model, prepared, tmp_path
):
    settings = {"batch_size": 4, "steps": 1, "optimizer.learning_rate": 0}
    config = egojax.load_config("gaze_attention_finetune", settings)
    tuned = egojax.train(config, data_dir=prepared, workdir=tmp_path / "run", init=action_run)
    assert tuned.config.classes == ("=1+1", "Cr\u00e8me")
    before, after = (model.variables["params"]["head"] for model in (action_model, tuned))
    np.testing.assert_array_equal(before["attention"]["kernel"], after["attention"]["kernel"])
    assert after["classifier"]["bias"].shape == (2,)
    assert egojax.evaluate(tuned, data_dir=prepared)["split"] == "test_actions"
    with pytest.raises(UserError, match="no actions; use train_actions or test_actions"):
        egojax.evaluate(tuned, data_dir=prepared, split="test")


def test_recorded_gaze_is_drawn_and_scored(folder, prepared, run, model, tmp_path, capfd):
    video, gaze = (str(folder / f"uneven.{suffix}") for suffix in ("mp4", "csv"))
    assert main(["gaze", gaze, "--video", video, f"--overlay={tmp_path}/gaze.mp4"]) == 0
    assert main(["predict", str(run), video, "--gaze", gaze, f"--out={tmp_path}"]) == 0
    for overlay in ("gaze.mp4", "uneven/overlay.mp4"):
        frame = list(Video(tmp_path / overlay))[40]
        red, _, blue = frame.rgb().astype(int).transpose(2, 0, 1)
        cross = np.argwhere(blue - red > 60).mean(0)[::-1]
        np.testing.assert_allclose(cross, dot_at(frame.time) * (128, 72), atol=2)
    rows = list(csv.DictReader((tmp_path / "uneven/gaze.csv").read_text().splitlines()))
    points = np.array(
        [[row[k] for k in ("x", "y", "recorded_x", "recorded_y")] for row in rows], "f"
    )
    scores = json.loads((tmp_path / "uneven/scores.json").read_text())
    distance = np.median(np.hypot(*(points[:, :2] - points[:, 2:]).T))
    assert (scores["frames"], scores["median_distance"]) == pytest.approx((75, distance), abs=0.02)

    capfd.readouterr()
    assert main(["inspect", "recordings", f"--data-dir={prepared}", f"--out={tmp_path}/a.png"]) == 0
    printed = " ".join(capfd.readouterr().out.split())
    assert "train 6 2 0.1 100% 0% 0% 0" in printed and "2 Cr\u00e8me" in printed
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
