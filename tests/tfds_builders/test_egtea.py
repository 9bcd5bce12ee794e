import collections
import shutil
import sys

import numpy as np
import pytest
import simplejpeg
import tensorflow_datasets as tfds
from egojax.tfds_builders.egtea import Egtea
from egojax.tfds_builders.shards import Storage

import egojax
from egojax import UserError
from egojax.data.dataset import Dataset
from egojax.data.gaze import Event
from egojax.data.raw import egtea
from egojax.data.synthetic.generating import plan_recordings
from egojax.data.synthetic.scene import as_fractions
from egojax.data.video import Video
from egojax.data.views import View
from tests.helpers import TINY_FLOW, damage_middle, encode, noise, truncate

PLANNED = [clip for recording in plan_recordings(15, 0) for clip in recording]


def test_frames_labels_and_gaze_are_those_of_the_scenes(raw, data_dir):
    dataset = Dataset(data_dir, "egtea")
    clips = {clip.name: clip for clip in dataset.index.clips}
    assert dataset.index.generated and list(dataset.index.splits) == list(egtea.SPLITS)
    errors = collections.defaultdict(list)
    for planned in PLANNED:
        clip, scene = clips[planned.name], planned.scene
        assert clip.length == scene.frames
        assert clip.labels == {"action": scene.action, "verb": scene.verb, "nouns": [scene.noun]}
        track = dataset.gaze(clip)
        for shift in (-1, 0, 1):
            truth = [scene.gaze((frame + shift) / 24)[0] for frame in range(clip.length)]
            error = np.abs(track.position - as_fractions(np.array(truth))).max(1)
            errors[shift] += error[track.event == Event.SACCADE].tolist()
        last = list(Video(egtea.clip_path(raw, clip.name)))[-1].rgb()
        stored = dataset.render(clip, np.array([clip.length - 1]), View((96, 72), (0, 0), (96, 72)))
        assert np.abs(stored[0].astype(int) - last).mean() < 5
    # Saccades are fast enough to show an error of one frame.
    assert np.mean(errors[0]) < 0.4 * min(np.mean(errors[-1]), np.mean(errors[1]))


def test_tfds_reads_it_without_tensorflow(raw, tmp_path, monkeypatch):
    monkeypatch.setattr(Egtea, "VIDEOS_PER_SHARD", 1)  # TFDS's own path miscounts past 10 shards.
    index = Egtea(raw, data_dir=tmp_path, storage=Storage(short_side=36)).prepare()
    builder = tfds.builder_from_directory(tmp_path / "egtea/1.0.0")
    records = builder.as_data_source("frames")
    assert builder.info.splits["frames"].shard_lengths == [clip.length for clip in index.clips]
    for clip in index.clips:
        record = records[clip.first + 3]
        assert (record["video"], record["frame"]) == (clip.name.encode(), 3)
        assert simplejpeg.decode_jpeg(record["jpeg"]).shape == (36, 48, 3)
    assert not {"tensorflow", "apache_beam"} & set(sys.modules)


def test_all_problems_are_listed_at_once_and_can_be_skipped(raw_copy, tmp_path):
    missing, cut, retimed = (egtea.clip_path(raw_copy, clip.name) for clip in PLANNED[:3])
    missing.unlink()
    truncate(cut)
    encode(retimed, noise(30))
    gaze_file = egtea.gaze_path(raw_copy, PLANNED[-1].recording)
    gaze_file.write_text("")
    with pytest.raises(UserError, match=r"4 missing or broken file.*--skip-broken") as error:
        Egtea(raw_copy, data_dir=tmp_path / "data").prepare()
    assert all(path.name in str(error.value) for path in (missing, cut, retimed, gaze_file))
    assert not list((tmp_path / "data").rglob("*record*"))

    index = Egtea(raw_copy, data_dir=tmp_path / "data", skip_broken=True).prepare()
    assert [clip.name for clip in index.clips] == [clip.name for clip in PLANNED[3:8]]
    assert len(index.skipped) == 10 and "25 fps" in index.skipped[PLANNED[2].name]


def test_work_is_kept_when_a_clip_breaks_while_decoding(raw, raw_copy, data_dir, tmp_path):
    broken = damage_middle(egtea.clip_path(raw_copy, PLANNED[1].name))
    with pytest.raises(UserError, match=broken.name):
        Egtea(raw_copy, data_dir=tmp_path / "data").prepare()
    finished = {
        path.stat().st_mtime_ns for path in tmp_path.glob("data/egtea/unfinished/*.records")
    }

    shutil.copy(egtea.clip_path(raw, PLANNED[1].name), broken)
    index = Egtea(raw_copy, data_dir=tmp_path / "data").prepare()
    shards = {path.stat().st_mtime_ns for path in tmp_path.glob("data/egtea/1.0.0/*frames*")}
    assert len(shards) == 2 and len(shards & finished) == 1
    assert index.fingerprint == Dataset(data_dir, "egtea").index.fingerprint
    assert [path.name for path in (tmp_path / "data/egtea").iterdir()] == ["1.0.0"]


def test_too_little_space_is_found_first(raw, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(UserError, match="needs about"):
        Egtea(raw, data_dir=tmp_path).prepare()
    assert not list(tmp_path.rglob("*record*"))


def test_preparing_again_changes_nothing_or_is_refused(raw, data_dir):
    assert Egtea(raw, data_dir=data_dir).prepare() == Dataset(data_dir, "egtea").index
    with pytest.raises(UserError, match="other settings"):
        Egtea(raw, data_dir=data_dir, storage=Storage(jpeg_quality=50)).prepare()


def test_the_real_annotations_without_clips_list_every_missing_file(real_data, tmp_path):
    for name in (egtea.ANNOTATIONS_FOLDER, egtea.GAZE_FOLDER):
        (tmp_path / name).symlink_to(real_data / "egtea" / name)
    (tmp_path / egtea.CLIPS_FOLDER).mkdir()
    with pytest.raises(UserError, match=r"10400 missing .* all listed in .*problems\.txt"):
        Egtea(tmp_path, data_dir=tmp_path / "data").prepare()
    assert len(next(tmp_path.glob("data/**/problems.txt")).read_text().splitlines()) == 10321 + 79


def test_a_job_array_gives_the_same_dataset(raw, data_dir, tmp_path):
    options = {"flow": True, "flow_side": TINY_FLOW.side, "flow_bound": TINY_FLOW.bound}
    for job in (1, 1, 2):  # One is run twice, and one has nothing to do.
        assert egojax.prepare("egtea", raw, data_dir=tmp_path, shard=(job, 3), **options) is None
    early = {path.stat().st_ino for path in tmp_path.rglob("*record*")}
    assert egojax.prepare("egtea", raw, data_dir=tmp_path, shard=(0, 3), **options)

    def contents(folder):
        files = (p for p in folder.rglob("*") if p.is_file() and p.name != "dataset_info.json")
        return {path.relative_to(folder): path.read_bytes() for path in files}

    assert contents(tmp_path) == contents(data_dir)
    assert len(early) == 2 and early <= {path.stat().st_ino for path in tmp_path.rglob("*record*")}
