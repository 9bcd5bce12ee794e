import csv
import dataclasses
import json

import cv2
import numpy as np
import pytest
from egojax.tfds_builders import Egtea

import egojax
from egojax import UserError
from egojax.cli import main
from egojax.data.camera import Camera
from egojax.data.dataset import Dataset
from egojax.data.frames import FrameSize
from egojax.data.trackers.calibration import read_camera
from egojax.data.views import View
from egojax.evaluation.distances import distance_scores
from egojax.evaluation.folds import evaluate_folds
from egojax.evaluation.protocols import VideoScores
from tests.helpers import NEON_VIDEO, numbers, own_config
from tests.scenes import SIDE, TINY_LIVE

ON_RECORDINGS = {"data.dataset": "recordings", "data.split": "train"}


def errors(distances, fps=24):
    return np.column_stack([np.arange(len(distances)) / fps, distances, distances * np.nan])


def predicted(run, recording, out, *options):
    words = [run, recording, "--gaze", recording.with_suffix(".csv"), "--out", out, *options]
    assert main(["predict", *map(str, words), "--no-overlay"]) == 0
    return json.loads((out / recording.stem / "scores.json").read_text())


def test_an_interval_counts_blocks_of_time_and_not_frames():
    blocks = np.random.default_rng(0).normal(1, 0.1, 100)
    figures = distance_scores({"a": errors(blocks.repeat(48))})["distance"]
    assert (figures["median"], figures["mean"]) == pytest.approx((np.median(blocks), blocks.mean()))
    half = np.ptp(figures["mean_interval"]) / 2
    assert half == pytest.approx(1.96 * blocks.std() / 10, rel=0.15)
    assert distance_scores({"a": errors(blocks)})["distance"]["median_interval"] is None


def test_with_five_recordings_it_counts_recordings():
    scores = distance_scores(
        {str(i): errors(np.full(2400, 0.1 * i)) for i in range(1, 6)},
        {str(i): errors(np.full(2400, 0.4 * i)) for i in range(1, 6)},
    )
    assert scores["distance"]["median_interval"] == pytest.approx([0.1, 0.5])
    # The prior is resampled with the model, so a steady lead has no spread.
    assert scores["below_prior"]["median_interval"] == pytest.approx([0.75, 0.75])


def test_neons_calibration_gives_opencvs_angles(real_data):
    camera = read_camera(real_data / NEON_VIDEO)
    (fx, fy), (cx, cy) = np.multiply([camera.focal, camera.centre], (1600, 1200))
    assert (fx, cx, cy) == pytest.approx((889.7, 817.1, 612.9), abs=0.05)
    rays = np.c_[np.random.default_rng(0).uniform(-1, 1, (200, 2)) * (1.1, 0.8), np.ones(200)]
    matrix, still = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]), np.zeros(3)
    pixels = cv2.projectPoints(rays, still, still, matrix, np.array(camera.distortion))[0][:, 0]
    units = rays / np.linalg.norm(rays, axis=1, keepdims=True)
    expected = np.degrees(np.arccos((units[:100] * units[100:]).sum(1)))
    points = pixels / (1600, 1200)
    np.testing.assert_allclose(
        camera.degrees_between(points[:100], points[100:]), expected, atol=1e-3
    )


def test_a_damaged_calibration_is_named(tmp_path):
    (tmp_path / "calibration.bin").write_bytes(bytes(50))
    assert read_camera(tmp_path / "walk.mp4") is None
    with pytest.raises(UserError, match=r"calibration\.bin: is cut short"):
        read_camera(tmp_path / "Neon Scene Camera v1 ps1.mp4")


def test_a_field_of_view_spans_the_frames_width():
    camera = Camera.with_field_of_view(90, FrameSize(400, 200))
    angles = camera.degrees_between(np.array([[0, 0.5], [0.5, 0]]), np.array([[1, 0.5], [0.5, 1]]))
    assert angles == pytest.approx([90, 2 * np.degrees(np.arctan(0.5))])


def test_eval_leads_with_distances_and_gives_degrees_only_when_it_can(
    live_run, recording_data, capfd
):
    command = ["eval", str(live_run), f"--data-dir={recording_data}"]
    assert main(command) == 0
    table = capfd.readouterr().out
    assert "same recording" in table and table.index("median distance") < table.index("F1")
    assert "paper" not in table and "degrees" not in table
    scores = egojax.evaluate(live_run, data_dir=recording_data)
    assert scores["full"]["angular_error"] is scores["paper"] is None
    narrow = egojax.evaluate(live_run, data_dir=recording_data, field_of_view=2)["full"]
    assert narrow["degrees"]["median"] == pytest.approx(2 * narrow["distance"]["median"], rel=1e-3)


def test_predict_scores_only_the_frames_that_the_model_has_not_seen(live_run, recording, tmp_path):
    scores = predicted(live_run, recording, tmp_path)
    assert (scores["frames"], scores["seen_frames"], scores["unscored_frames"]) == (100, 400, 0)
    rows = list(csv.DictReader((tmp_path / "dots/gaze.csv").read_text().splitlines()))[200:300]
    points = np.array(
        [[row[k] for k in ("x", "y", "recorded_x", "recorded_y")] for row in rows], "f"
    )
    distances = np.hypot(*(points[:, :2] - points[:, 2:]).T) / SIDE
    assert scores["distance"]["mean"] == pytest.approx(distances.mean(), abs=2e-4)
    assert "same recording" in scores["notes"][0]


def test_eval_and_predict_agree_on_the_same_pictures(recording_data, tmp_path):
    """The test split starts at frame 192, in the middle of one of the windows of 36 frames."""
    config = own_config(**ON_RECORDINGS, **{"input.frames": 4, "optimizer.learning_rate": 0.05})
    model, data = (
        egojax.train(config, data_dir=recording_data, workdir=tmp_path),
        Dataset(recording_data, "recordings"),
    )
    whole = dataclasses.replace(data.index.clips[0], first=0, length=data.index.frames)
    frames = data.render(whole, np.arange(whole.length), View((SIDE, SIDE), (0, 0), (SIDE, SIDE)))
    stream, rows = model.stream(frames, fps=24), np.arange(whole.length)
    video = VideoScores(stream, data.gaze(whole), (rows < 192) | (rows >= 288), None)
    for gaze in stream:
        video(gaze)
    scores = egojax.evaluate(model, data_dir=recording_data)
    assert scores["paper"]["angular_error"] is None
    ours, theirs = scores["full"], video.result(model.config.threshold)
    for name in ("frames", "f1", "auc", "distance"):
        assert numbers(ours[name]) == pytest.approx(numbers(theirs[name]), rel=1e-4)


def test_folds_of_one_recording_are_guarded_and_pooled(
    live_run, recording, recording_data, tiny_dinov2, tmp_path, monkeypatch
):
    # One of the two runs keeps its blocks, and the other does not.
    margin = 9 if egojax.load(live_run).task.remembered_steps else -9
    monkeypatch.setattr("egojax.training.validation._MARGIN", margin)
    egojax.prepare("recordings", recording.parent, data_dir=tmp_path)
    with pytest.raises(UserError, match="was trained on"):
        egojax.evaluate(live_run, data_dir=tmp_path)
    config = egojax.load_config("live_gaze_finetune", TINY_LIVE | {"steps": 2})
    egojax.train(config, data_dir=tmp_path, workdir=tmp_path / "run", init=tiny_dinov2)
    result = evaluate_folds([live_run, tmp_path / "run"], data_dir=[recording_data, tmp_path])
    means = [scores["full"]["distance"]["mean"] for scores in result["folds"].values()]
    assert result["pooled"]["frames"] == 192
    assert result["pooled"]["distance"]["mean"] == pytest.approx(np.mean(means))


def test_a_model_of_generated_video_says_so_on_any_other(
    run, raw, recording, recording_data, tmp_path, capfd
):
    for video, warned in ((next(raw.glob("cropped_clips/*/*")), False), (recording, True)):
        assert main(["predict", str(run), str(video), f"--out={tmp_path}", "--no-overlay"]) == 0
        assert ("only on generated video" in capfd.readouterr().err) == warned
    with pytest.raises(UserError, match=r"it has recordings.*--dataset recordings"):
        egojax.evaluate(run, data_dir=recording_data)
    (note,) = egojax.evaluate(run, data_dir=recording_data, dataset="recordings")["notes"]
    assert "only on generated video" in note


@pytest.fixture
def with_val(raw, tmp_path):
    """Two more held-out splits, whose names say nothing: the test clips, and training clips."""
    builder = Egtea(raw, data_dir=tmp_path / "data")
    splits = builder.sources.splits
    splits |= {"val": splits["test_split1"], "extra": splits["test_split2"]}
    builder.prepare()
    return tmp_path / "data"


def test_a_held_out_split_of_any_name_is_guarded_and_not_tuned_on(model, with_val):
    with pytest.raises(UserError, match="3 of the 3 clips of extra"):
        egojax.evaluate(model, data_dir=with_val, split="extra")
    data = Dataset(with_val, "egtea")
    assert data.training_clips_for("val") == data.clips("train_split1")
    unset = egojax.Model(dataclasses.replace(model.config, threshold=None), model.variables)
    val, test = (egojax.evaluate(unset, data_dir=with_val, split=s) for s in ("val", "test_split1"))
    assert (val["full"], val["centre_prior"]) == (test["full"], test["centre_prior"])
