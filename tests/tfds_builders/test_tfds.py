"""The builders as TFDS's own users meet them."""

import dataclasses
import json
import re
import sys

import numpy as np
import pytest
import tensorflow_datasets as tfds
from egojax.tfds_builders import Egtea
from hypothesis import given, settings
from hypothesis import strategies as st

import egojax
from egojax import UserError
from egojax.cli import main
from egojax.data import records
from egojax.data.dataset import Dataset
from egojax.data.index import GAZE_ROW, Clip
from egojax.data.synthetic.generating import plan_recordings
from tests.helpers import CHECKOUT, encode, noise

SCENES = {clip.name: clip.scene for clips in plan_recordings(15, 0) for clip in clips}


def snippet(page, heading):
    text = (CHECKOUT / "docs" / page).read_text().partition(heading)[2]
    return re.search(r"```python\n(.*?)```", text, re.DOTALL)[1]


def test_the_pipeline_of_the_docs(raw, data_dir, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "EGTEA").symlink_to(raw)
    exec(snippet("data.md", "## With TFDS and Grain alone"), names := {})
    dataset, builder = Dataset(tmp_path / "data", "egtea"), names["builder"]
    assert dataset.index.fingerprint == Dataset(data_dir, "egtea").index.fingerprint
    assert names["batch"]["rgb"].shape == (2, 8, 72, 96, 3) and names["batch"]["gaze"].shape[1] == 8
    clips = tfds.data_source("egtea", split="test_split1", data_dir="data")
    assert len(clips) == builder.info.splits["test_split1"].num_examples == 3
    for clip, ours in zip(clips, dataset.clips("test_split1"), strict=True):
        scene = SCENES[clip["name"].decode()]
        assert (clip["action"], clip["verb"], *clip["nouns"]) == (
            scene.action,
            scene.verb,
            scene.noun,
        )
        assert clip["gaze"].shape == (scene.frames, 2) and clip["pixel_aspect"] == 1
        np.testing.assert_array_equal(clip["gaze"], dataset.gaze(ours).position)
    assert tfds.builder("egtea", data_dir="data").info.features["verb"].int2str(1) == "Lift"
    assert (
        not {"clips", "splits", "classes"}
        & json.loads((dataset.folder / "metadata.json").read_text()).keys()
    )
    assert not {"tensorflow", "apache_beam"} & set(sys.modules)


@pytest.mark.parametrize("name", ["egtea", "gtea_gaze_plus", "ego4d", "recordings"])
def test_with_no_download_it_says_where_it_looked(name, tmp_path):
    with pytest.raises(UserError, match="downloads/manual: no such folder"):
        tfds.data_source(name, data_dir=tmp_path)


def test_what_tfds_offers_and_egojax_lacks_is_refused(data_dir):
    with pytest.raises(UserError, match="array_record"):
        Egtea(data_dir=data_dir, file_format="tfrecord")
    anew = tfds.download.DownloadConfig(download_mode=tfds.GenerateMode.FORCE_REDOWNLOAD)
    with pytest.raises(UserError, match="never replaces"):
        Egtea(data_dir=data_dir).download_and_prepare(download_config=anew)


def test_a_users_own_dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own_dataset.py").write_text(snippet("extending.md", "## A dataset"))
    for seed, name in enumerate(["train/cut_1", "train/stir_1", "test/stir_2"]):
        (path := tmp_path / f"KITCHEN/{name}.mp4").parent.mkdir(parents=True, exist_ok=True)
        encode(path, noise(5, seed=seed))
        path.with_suffix(".csv").write_text("frame,x px,y px\n0,16,12\n1,32,24\n")
    for _ in range(2):
        assert not main(
            ["prepare", "kitchen", "KITCHEN", "--data-dir=d", "--plugin=own_dataset.py"]
        )
    (clip,) = tfds.data_source("kitchen", split="test", data_dir="d")
    assert (clip["name"], clip["action"], clip["gaze"][0].tolist()) == (b"stir_2", 1, [0.25, 0.25])
    assert Dataset("d", "kitchen").actions("train") == ("cut", "stir")
    with pytest.raises(ValueError, match="egojax's own"):
        egojax.register_dataset("egtea", Egtea)


LABELS = st.sampled_from(
    [{}, {"action": 0}, {"action": 0, "nouns": [1]}, {"action": 1, "verb": 0, "nouns": [1, 0]}]
)
SPANS = st.tuples(st.integers(0, 9), st.integers(1, 3), st.floats(0.5, 2), LABELS)
NAMES = st.lists(st.sampled_from(["é0", "é1", "é2", "é3", "skipped"]), max_size=5)


@settings(max_examples=20)
@given(st.lists(SPANS, min_size=1, max_size=4), NAMES, NAMES)
def test_any_clips_and_splits_come_back_whole(data_dir, tmp_path_factory, spans, train, test):
    folder = tmp_path_factory.mktemp("any")
    clips = [Clip(f"é{i}", "r", a, n, 4, 2, *rest) for i, (a, n, *rest) in enumerate(spans)]
    index = dataclasses.replace(
        Dataset(data_dir, "egtea").index, clips=clips, splits={"train": train, "test": test}
    )
    gaze = np.zeros(12, GAZE_ROW)
    gaze["position"], gaze["event"] = np.arange(24).reshape(12, 2), np.arange(12) % 4
    builder = Egtea(data_dir=folder)
    builder.folder.mkdir(parents=True)
    with records.record_writer(folder / "frames") as add:
        for frame in range(12):
            add(records.frame_encoder("v")(frame, b""))
    records.write_dataset(builder.folder, builder.info, index, gaze, {folder / "frames": 12})
    dataset = Dataset(folder, "egtea")
    assert dataset.index == index and dataset._gaze.tobytes() == gaze.tobytes()
