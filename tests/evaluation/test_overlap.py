"""A model knows its training footage by what it shows, wherever it meets it again."""

import dataclasses
import json
import os
import shutil

import numpy as np
import PIL.Image
import pytest

import egojax
from egojax import UserError
from egojax.cli import main
from egojax.data.dataset import Dataset
from egojax.data.video import Video
from egojax.evaluation.overlap import describe_overlap, seen_frames
from egojax.tasks.spec import ModelSpec
from egojax.training.plan import make_plan
from egojax.training.recipe import resolve
from egojax.training.starting import past_of
from tests.helpers import encode, own_config, wandering

TAKES = {name: wandering(200, seed) for seed, name in enumerate("abcd")}
DATA = {"data.dataset": "recordings", "data.split": "train", "steps": 1}


def record(path, images):
    path.parent.mkdir(exist_ok=True)
    rows = "".join(f"{frame},32,24\n" for frame in range(len(images)))
    path.with_suffix(".csv").write_text(f"frame,x [px],y [px]\n{rows}")
    return encode(path, images)


def prepared(folder, splits, **takes):
    for name, images in takes.items():
        record(folder / "raw" / f"{name}.mp4", images)
    (folder / "raw/splits.csv").write_text(f"recording,split\n{splits}")
    egojax.prepare("recordings", folder / "raw", data_dir=folder, clip_seconds=1, workers=1)
    return folder


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A folder with the videos a and b, their dataset, and a run that was trained on a."""
    folder = prepared(tmp_path_factory.mktemp("a"), "a,train\nb,test", a=TAKES["a"], b=TAKES["b"])
    egojax.train(own_config(**DATA), data_dir=folder, workdir=folder / "run")
    return folder


@pytest.fixture(scope="module")
def later(tmp_path_factory):
    """Its test video is 4 s of another take, and then 4 s of a. Its `copy` is most of a."""
    edit = np.concatenate([TAKES["d"][:100], TAKES["a"][3:103]])
    takes = {"copy": TAKES["a"][110:], "c": TAKES["c"], "edit": edit}
    return prepared(tmp_path_factory.mktemp("b"), "copy,train\nc,train\nedit,test", **takes)


def test_eval_refuses_a_copy_and_says_what_is_known_of_wearers(first, later):
    scores = egojax.evaluate(first / "run", data_dir=first)
    assert scores["overlap"] is None and "Not every recording names its" in scores["notes"][-1]
    with pytest.raises(UserError, match=r"hold [45] of the 8 clips of test.*--allow-overlap"):
        egojax.evaluate(first / "run", data_dir=later)


def test_a_history_with_only_digests_still_knows_the_same_file(first, later):
    fields = json.loads(json.dumps(egojax.load(first / "run").config.to_json()))
    del fields["trained_on"][0]["signatures"]
    spec = ModelSpec.from_json(fields)
    assert describe_overlap(spec, Dataset(first, "recordings").index, "train")
    assert seen_frames(spec, Video(first / "raw/a.mp4")).all()
    assert not seen_frames(spec, Video(later / "raw/edit.mp4")).any()


def test_the_parts_of_a_recording_are_followed_into_a_trimmed_copy(first, tmp_path):
    spec = egojax.load(first / "run").config
    (seen,) = spec.trained_on
    seen = dataclasses.replace(seen, times=((seen.footage[0], 0.0, 5.0),))
    copy = Video(encode(tmp_path / "copy.mkv", TAKES["a"][25:]))
    marked = seen_frames(dataclasses.replace(spec, trained_on=(seen,)), copy)
    assert marked[:96].all() and not marked[100:].any()
    assert seen_frames(spec, copy).all()
    assert not seen_frames(spec, Video(first / "raw/b.mp4")).any()


def test_validation_avoids_what_the_first_weights_saw(first, later, tmp_path):
    config = own_config(**DATA, **{"validation.share": 0.3})
    recipe, run = resolve(config), tmp_path / "run"

    def held_out(start):
        return make_plan(recipe, later, past=past_of(recipe, run, start)).validation_clips

    assert {clip.recording for clip in held_out(None)} == {"copy"}
    held = held_out(first / "run")
    assert {clip.recording for clip in held} == {"c"}
    egojax.train(config, data_dir=later, workdir=run, init=first / "run")
    assert held_out(None) == held  # Resumed, with no --init.
    with pytest.raises(UserError, match=r"--init were trained on every.*validation\.share=0"):
        egojax.train(config, data_dir=first, workdir=tmp_path / "again", init=first / "run")


def test_other_weights_under_the_same_init_are_noticed(first, tmp_path):
    def train():
        return egojax.train(
            own_config(**DATA), data_dir=first, workdir=tmp_path / "run", init=start
        )

    egojax.export(first / "run", start := tmp_path / "start")
    trained = train()
    shutil.rmtree(start)
    assert train().fingerprint == trained.fingerprint
    egojax.export(tmp_path / "run", start)
    with pytest.raises(UserError, match=r"weights of --init .*start have changed"):
        train()


def test_predict_takes_images_and_scores_none_that_were_trained_on(first, tmp_path):
    (frames := tmp_path / "take.1").mkdir()
    for number, image in enumerate(TAKES["a"]):
        PIL.Image.fromarray(image).save(frames / f"{number}.jpg")
    command = ["predict", str(first / "run"), str(frames), f"--out={tmp_path}/out"]
    assert main([*command, "--fps=25", f"--gaze={first}/raw/a.csv"]) == 0
    scores = json.loads((tmp_path / "out/take.1/scores.json").read_text())
    assert (scores["frames"], scores["seen_frames"]) == (0, 200)
    assert list(Video(tmp_path / "out/take.1/overlay.mp4"))[-1].time == pytest.approx(199 / 25)


def test_predict_keeps_edits_and_notices_an_edited_video(first, tmp_path, capfd):
    video = encode(tmp_path / "v.avi", wandering(40, side=192), codec="rawvideo")
    command = ["predict", str(first / "run"), str(video), f"--out={tmp_path}", "--no-overlay"]
    assert main(command) == 0
    (tmp_path / "v/gaze.csv").write_text("checked")
    os.utime(video)
    assert main([*command, "--heatmaps"]) == 0
    assert (tmp_path / "v/gaze.csv").read_text() == "checked"
    assert len(np.load(tmp_path / "v/heatmaps.npy")) == 40
    with video.open("r+b") as file:  # Between its first and its last mebibyte.
        file.seek(2**20 + 50_000)
        file.write(bytes(1000))
    assert main(command) == 1 and "results for another video" in capfd.readouterr().err
    assert main([*command, "--overwrite"]) == 0
    assert (tmp_path / "v/gaze.csv").read_text().startswith("frame,")


def test_inspect_replaces_only_its_own_sheet(first, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    sheet = tmp_path / "sheet.png"
    command = ["inspect", "recordings", f"--data-dir={first}", f"--out={sheet}", "--clips=1"]
    assert (main(command), main(command)) == (0, 0)
    sheet.write_bytes(edited := sheet.read_bytes() + b"a note")
    assert main(command) == 1 and sheet.read_bytes() == edited
    assert main([*command, "--overwrite"]) == 0 and sheet.read_bytes() != edited
