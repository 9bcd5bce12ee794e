import csv
from pathlib import Path

import numpy as np
import pytest

from egojax import UserError
from egojax.data.frames import FrameSize
from egojax.data.video import Video
from egojax.inference.prediction import Gaze
from egojax.predicting.folder import folder_names, write_prediction
from egojax.tasks.heatmaps import gaze_target
from egojax.viz.overlay import draw_gaze, overlay_size
from tests.helpers import damage_middle, encode, noise


@pytest.fixture
def video(tmp_path):
    return encode(tmp_path / "walk.mp4", noise(30, 47, 65), pixels="yuv444p")


def test_the_files_hold_what_predict_returns(model, video, tmp_path):
    out = tmp_path / "out"
    assert write_prediction(model, video, out, {"overlay", "heatmaps", "features"})
    expected = model.predict(video, heatmaps=True, features=True)
    header, *rows = csv.reader((out / "gaze.csv").read_text().splitlines())
    assert header == ["frame", "time", "x", "y", "confidence"]
    table = np.column_stack([np.arange(30), expected.time, expected.gaze, expected.confidence])
    np.testing.assert_allclose(np.array(rows, float), table, atol=0.006)
    np.testing.assert_array_equal(
        np.load(out / "heatmaps.npy"), expected.heatmaps.astype(np.float16)
    )
    np.testing.assert_array_equal(np.load(out / "features.npy"), expected.features)
    np.testing.assert_allclose([frame.time for frame in Video(out / "overlay.mp4")], expected.time)


def test_finished_results_are_skipped_added_to_or_protected(model, video, tmp_path):
    out = tmp_path / "out"
    assert write_prediction(model, video, out, {"heatmaps"})
    assert not write_prediction(model, video, out, set())
    (out / "notes.txt").write_text("mine")
    assert write_prediction(model, video, out, {"overlay"})
    assert {"notes.txt", "heatmaps.npy", "overlay.mp4"} <= {path.name for path in out.iterdir()}
    with pytest.raises(UserError, match="another framing"):
        write_prediction(model, video, out, set(), framing="whole")
    encode(video, noise(30, seed=1))
    with pytest.raises(UserError, match="another video"):
        write_prediction(model, video, out, set())
    assert write_prediction(model, video, out, set(), overwrite=True)
    assert {path.name for path in out.iterdir()} == {"notes.txt", "gaze.csv", "prediction.json"}


def test_a_video_that_breaks_leaves_nothing(model, tmp_path):
    video = damage_middle(encode(tmp_path / "v.mp4", noise(90)))
    with pytest.raises(UserError, match="damaged"):
        write_prediction(model, video, tmp_path / "out/v", {"overlay"})
    assert not list((tmp_path / "out").iterdir())


def test_videos_of_one_name_get_their_own_folders():
    paths = ["d/a/scene.mp4", "d/b/scene.mp4", "walk.mp4", "walk.mov", "run.mp4", "d/../run.mp4"]
    names = folder_names([Path(path) for path in paths])
    assert list(names.values()) == ["a_scene", "b_scene", "walk.mp4", "walk.mov", "run"]


def test_names_that_clash_after_that_are_still_apart():
    names = folder_names(
        [Path(path) for path in ["a/b.mp4", "c/b.mp4", "a_b.mp4", "X.mp4", "x.mp4"]]
    )
    assert len({name.casefold() for name in names.values()}) == 5


def test_the_overlay_is_centred_on_the_gaze_and_outlines_the_square():
    heat = np.asarray(gaze_target(np.array([0.25, 0.5]), 64))
    gaze, black = Gaze(0, 0, 400, 480, 1, heat), np.zeros((480, 640, 3), np.uint8)
    image = draw_gaze(black, gaze, FrameSize(1280, 960), (160, 0, 1120, 960)).astype(int)
    for drawn in (image[..., 0] - image[..., 2] > 30, image[..., 2] > 200):
        rows, columns = np.nonzero(drawn[5:-5, 85:555])
        np.testing.assert_allclose([columns.mean() + 85, rows.mean() + 5], (200, 240), atol=1)
    assert image[100, 80].tolist() == image[100, 559].tolist() == [255] * 3
    assert not draw_gaze(black, gaze, FrameSize(1280, 960), (0, 0, 1280, 960))[100].any()


def test_overlay_sizes():
    assert overlay_size(FrameSize(3840, 2160)) == overlay_size(FrameSize(1440, 1080, 4 / 3))
    assert overlay_size(FrameSize(640, 480)) == FrameSize(640, 480)
