"""What each released format stored must open in every later version. Never remake these files.

`scores.json` has what their version's `evaluate` gave for each clip.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import simplejpeg
import tensorflow_datasets as tfds

import egojax
from egojax import UserError
from egojax.cli import main
from egojax.data.dataset import Dataset
from egojax.data.pipeline import Augmenter
from egojax.data.views import View
from egojax.system.plugins import run_file
from tests.helpers import OWN_MODEL, log_of, own_config

RESUMED = {"model.width": 2, "input.size": 32, "batch_size": 4, "log_every": 1, "steps": 3}
VALIDATED = {"data.dataset": "recordings", "data.split": "train", "input.size": 16}
VALIDATED |= {"validation.share": 0.3, "validation.every": 2, "model.width": 2, "steps": 4}


@pytest.fixture(params=["1", "2"])
def stored(request, tmp_path):
    return shutil.copytree(Path(__file__).with_name(request.param), tmp_path / "stored")


def test_a_run_and_an_export_score_the_dataset_as_they_did(stored):
    then = json.loads((stored / "scores.json").read_text())
    now = {
        k: egojax.evaluate(stored / k, data_dir=stored / "data", by_clip=True)["by_clip"]
        for k in then
    }
    for name in then.keys() - {"export"}:
        for clip, sums in then[name]["gaze"]["model"]["full"].items():
            ours, count = np.array(now[name]["gaze"]["model"]["full"][clip]), (len(sums) - 3) // 2
            # Format 2 added thresholds, and no longer gives `full` an assumed field of view.
            kept = [*ours[:2], *ours[3:].reshape(2, -1)[:, :count].ravel()]
            assert kept == pytest.approx([*sums[:2], *sums[3:]], rel=1e-3)
    for clip, answer in then["export"]["actions"].items():
        np.testing.assert_allclose(
            now["export"]["actions"][clip]["logits"], answer["logits"], atol=1e-5
        )


@pytest.mark.parametrize("stored", ["1"], indirect=True)
def test_the_pictures_beside_the_flow_are_the_frames(stored):
    """That dataset resized its stored frames. Later ones resize the video, which is not kept."""
    dataset = Dataset(stored / "data", "egtea")
    for clip in dataset.index.clips:
        size, frames = dataset.flow.size_for(clip.size), np.arange(clip.length)
        view = View(size, (0, 0), size)
        resized = dataset.render(clip, frames, view)
        jpegs = [simplejpeg.encode_jpeg(image, 30, "RGB", "420") for image in resized]
        np.testing.assert_array_equal(
            dataset.render(clip, frames, view, with_flow=True),
            [*map(simplejpeg.decode_jpeg, jpegs)],
        )


@pytest.mark.slow
def test_the_run_resumes(stored):
    before = log_of(stored / "run")
    egojax.train(
        egojax.load_config("demo", RESUMED), data_dir=stored / "data", workdir=stored / "run"
    )
    *earlier, last = log_of(stored / "run")
    assert earlier == before and last["step"] == 3


def test_a_run_with_validation_resumes_on_the_clips_that_it_had(stored, monkeypatch):
    drawn, augment = set(), Augmenter.__call__
    monkeypatch.setattr(Augmenter, "__call__", lambda *a: drawn.add(a[1].name) or augment(*a))
    folders = {"data_dir": stored / "data", "workdir": stored / "validated"}
    for steps in (4, 6):
        model = egojax.train(own_config(**VALIDATED | {"steps": steps}), **folders)
    assert [line["step"] for line in log_of(stored / "validated", "validation.jsonl")] == [2, 4, 6]
    assert sorted(drawn) == json.loads((stored / "trained_clips.json").read_text())
    assert egojax.evaluate(model, data_dir=stored / "data")["full"]["frames"] == 13


def test_a_prediction_folder_is_known_to_be_finished(stored, capfd):
    run_file(OWN_MODEL)
    words = [stored / "validated", stored / "d.mp4", "--out", stored / "predictions"]
    assert main(["predict", *map(str, words), "--no-overlay"]) == 0
    assert "already finished" in capfd.readouterr().out


@pytest.mark.parametrize(
    "name",
    [
        "data/egtea/1.0.0/index.json",
        "data/egtea/1.0.0/flow/flow.json",
        "export/spec/metadata",
        "run/config.json",
    ],
)
def test_a_later_format_is_refused(stored, name):
    name = name if (stored / name).exists() else name.replace("index", "metadata")
    (stored / name).write_text(json.dumps(json.loads((stored / name).read_text()) | {"format": 99}))
    with pytest.raises(UserError, match=f"{name}: has format 99, from a later egojax"):
        if name.startswith("run"):
            egojax.train(
                egojax.load_config("demo", RESUMED),
                data_dir=stored / "data",
                workdir=stored / "run",
            )
        egojax.evaluate(stored / "export", data_dir=stored / "data")


def test_a_dataset_in_a_later_versions_folder_is_refused(stored):
    (stored / "data/egtea/1.0.0").rename(stored / "data/egtea/2.0.0")
    with pytest.raises(UserError, match=r"2\.0\.0: .*later egojax"):
        egojax.evaluate(stored / "export", data_dir=stored / "data")


def test_tfds_reads_the_frames(stored):
    frames = tfds.builder("egtea", data_dir=stored / "data").as_data_source("frames")
    clip = Dataset(stored / "data", "egtea").index.clips[1]
    assert frames[clip.first + 1]["frame"] == 1 and frames[clip.first]["jpeg"][:2] == b"\xff\xd8"
