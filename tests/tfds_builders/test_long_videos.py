"""GTEA Gaze+ and Ego4D, whose clips are parts of long videos."""

import dataclasses
import json
import shutil
from fractions import Fraction

import numpy as np
import pytest
from egojax.tfds_builders import ego4d, gtea_gaze_plus

import egojax
from egojax import UserError
from egojax.cli import main
from egojax.data.dataset import Dataset
from egojax.data.views import View
from egojax.evaluation.overlap import describe_overlap
from egojax.tasks.spec import TrainingData
from egojax.weights.history import published_split
from tests.helpers import encode, noise, own_config

TOP = View((32, 32), (0, 0), (32, 8))


def counting_video(path, frames, fps):
    """The brightness of each frame's upper half is its number, modulo 25, times ten."""

    def set_rate(stream):
        stream.codec_context.framerate = Fraction(fps)

    images = noise(frames, 32, 32)
    images[:, :16] = np.arange(frames).reshape(-1, 1, 1, 1) % 25 * 10
    written = encode(
        path.with_suffix(".mkv"), images, np.arange(frames) * 1000 / fps + 0.5, set_up=set_rate
    )
    return written.rename(path)


def numbers_of(dataset, clip):
    return np.round(dataset.render(clip, np.arange(clip.length), TOP).mean((1, 2, 3)) / 10).tolist()


def test_the_real_gtea_labels(real_data):
    folder = real_data / "gtea_gaze_plus"
    assert (folder / "classes_44.txt").read_text().splitlines() == gtea_gaze_plus.CLASSES
    path = folder / "labels_cleaned/SubjectA_American.txt"
    clips, lines = gtea_gaze_plus.read_segments(path), path.read_text().splitlines()
    actions = {f"({c.start}-{c.stop - 1})": c.labels["action"] for c in clips}
    assert (len(clips), len(set(actions.values()))) == (75, 25)
    assert [actions.get(lines[i - 1].split()[-1]) for i in (1, 2, 56, 64, 142)] == [
        20,
        None,
        4,
        18,
        41,
    ]


@pytest.fixture(scope="module")
def gtea(real_data, tmp_path_factory):
    raw, data = tmp_path_factory.mktemp("gtea"), tmp_path_factory.mktemp("data")
    (raw / "labels_cleaned").mkdir()
    labels = "<open><fridge> (60-79)\n<wash><pan> (0-99)\n"
    labels += "<take><fork,cup> (10-29)\n<read><recipe> (20-39)"
    for name in (f"Subject{letter}_American" for letter in "ABCDEF"):
        counting_video(raw / f"{name}.avi", 100, 24)
        shutil.copy(
            real_data / "egtea/gaze_data/gaze_data/OP01-R03-BaconAndEggs.txt",
            raw / f"{name}_gaze.txt",
        )
        (raw / f"labels_cleaned/{name}.txt").write_text(labels)
    egojax.prepare("gtea_gaze_plus", raw, data_dir=data)
    return raw, data


def test_gtea_stores_each_labelled_frame_once(gtea):
    raw, data = gtea
    dataset, gaze = (
        Dataset(data, "gtea_gaze_plus"),
        egojax.read_gaze(raw / "SubjectA_American_gaze.txt"),
    )
    assert dataset.index.frames == 6 * 50
    assert [len(clips) for clips in dataset.index.splits.values()] == [15, 3] * 6
    for clip, start, action in zip(
        dataset.clips("test_split2"), (60, 10, 20), (0, 4, 8), strict=True
    ):
        frames = np.arange(start, start + 20)
        assert (clip.recording, clip.labels["action"]) == ("SubjectB_American", action)
        assert numbers_of(dataset, clip) == (frames % 25).tolist()
        np.testing.assert_allclose(dataset.gaze(clip).position, gaze.at(frames).position, atol=1e-6)


def test_egtea_is_known_to_hold_gteas_recordings(gtea, model):
    index = Dataset(gtea[1], "gtea_gaze_plus").index
    released = dataclasses.replace(
        model.config, trained_on=(published_split("egtea", "train_split1"),)
    )
    assert "egtea's train_split1, whose recordings hold 3 of the 3" in describe_overlap(
        released, index, "test_split1"
    )
    seen = TrainingData(
        "egtea", "train_split1", "egtea", footage=("egtea/OP02-R03", "egtea/P01-R03")
    )
    one_recording = dataclasses.replace(released, trained_on=(seen,))
    overlapping = [
        n for n in range(1, 7) if describe_overlap(one_recording, index, f"test_split{n}")
    ]
    assert overlapping == [2]
    assert describe_overlap(model.config, index, "test_split1") is None  # Generated video.


def test_one_command_combines_the_folds(gtea, tmp_path, capfd):
    data, runs = gtea[1], [str(tmp_path / f"fold{n}") for n in range(1, 7)]
    for n, run in enumerate(runs, 1):
        config = own_config(
            steps=1, seed=n, **{"data.dataset": "gtea_gaze_plus", "data.split": f"train_split{n}"}
        )
        egojax.train(config, data_dir=data, workdir=run)
    assert main(["folds", *runs[1:], f"--data-dir={data}"]) == 1
    assert "no run is for test_split1" in capfd.readouterr().err
    assert main(["folds", *runs, f"--data-dir={data}", "--json"]) == 0
    result = json.loads(capfd.readouterr().out)
    assert list(result["folds"]) == [f"test_split{n}" for n in range(1, 7)]
    each = [fold["full"]["f1"] for fold in result["folds"].values()]
    assert result["mean"]["full_f1"] == pytest.approx(np.mean(each)) and np.ptp(each) > 0


def test_glcs_real_lists(real_data):
    ranges = json.loads((real_data / "ego4d/glc_lists/clip_ranges.json").read_text())
    for split in ("train", "test"):
        ((uid, clips),) = ego4d.read_list(
            real_data / f"ego4d/glc_lists/{split}_ego4d_gaze.csv"
        ).items()
        assert len(clips) == 200
        for clip in clips:
            assert clip.stop - clip.start == 150
            assert any(30 * start <= clip.start < 30 * end for start, end in ranges[split][uid])


def test_ego4d_clips_start_at_their_second(tmp_path):
    raw = tmp_path / "raw"
    for folder in ("v2/full_scale", "v2/gaze"):
        (raw / folder).mkdir(parents=True)
    with pytest.raises(UserError, match=r"lacks train_ego4d_gaze\.csv"):
        egojax.prepare("ego4d", raw, data_dir=tmp_path)
    for uid, split, suffix in (("a-1", "train", "csv"), ("b-2", "test", "mp4")):
        counting_video(raw / f"v2/full_scale/{uid}.mp4", 450, 30)
        rows = "".join(f"{i / 240},{i / 3600},0.75\n" for i in range(3600))
        (raw / f"v2/gaze/{uid}.{suffix}").write_text(
            f"canonical_timestamp_s,norm_pos_x,norm_pos_y\n{rows}"
        )
        (raw / f"{split}_ego4d_gaze.csv").write_text(
            f"{uid}/{uid}_t10_t15.mp4\r\n{uid}/{uid}_t0_t5.mp4\r\n"
        )
    index, dataset = egojax.prepare("ego4d", raw, data_dir=tmp_path), Dataset(tmp_path, "ego4d")
    assert (index.frames, index.fps, index.splits["test"]) == (
        600,
        30,
        ["b-2_t0_t5", "b-2_t10_t15"],
    )
    clip, frames = dataset.clips("test")[1], np.arange(300, 450)
    assert numbers_of(dataset, clip) == (frames % 25).tolist()
    np.testing.assert_allclose(
        dataset.gaze(clip).position, np.c_[frames / 450, [0.25] * 150], atol=1e-5
    )
