"""What `prepare` keeps apart, names and notices, from the folder to the dataset."""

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
from tests.helpers import encode, wandering


def record(path, images, seconds=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    times = np.arange(round(50 * (seconds or len(images) / 25))) / 50
    rows = "".join(f"{time},32,16\n" for time in times)
    path.with_suffix(".csv").write_text(f"time [s],x [px],y [px]\n{rows}")
    if path.suffix:
        return encode(path, images, codec="rawvideo" if path.suffix == ".avi" else "libx264")
    path.mkdir()
    for number, image in enumerate(images):
        PIL.Image.fromarray(image).save(path / f"{number}.png")


def test_each_video_is_accounted_for_and_a_copy_stays_with_its_original(tmp_path, capfd):
    raw, walk = tmp_path / "raw", wandering(150, 1)
    record(raw / "P1/walk.mp4", walk)
    record(raw / "P2/cut.mkv", walk[33:120, ::2, ::2].repeat(2, 1).repeat(2, 2))
    record(raw / "P3/frames", wandering(50, 2), seconds=1)
    record(raw / "P4/export/world.mp4", wandering(25, 3))
    (raw / "P4/export/export_info.csv").touch()
    command = ["prepare", "recordings", str(raw), f"--data-dir={tmp_path}", "--workers=1"]
    assert main([*command, "--fps=25", "--skip-broken"]) == 0
    lines = capfd.readouterr().out.splitlines()
    walk_line, cut_line, frames_line, skipped_line = lines[:4]
    together, apart = ("test", "train") if walk_line.endswith("test") else ("train", "test")
    assert walk_line.startswith("P1/walk: walk.csv (") and "x [px]" in walk_line
    assert walk_line.endswith(f"100% tracked, wearer P1, {together}")
    assert cut_line.endswith(f"wearer P2, {together}; shares footage with P1/walk")
    assert frames_line.endswith(f"52% tracked, wearer P3, {apart}")
    assert "P4/export/world: skipped" in skipped_line and "gaze drawn on it" in skipped_line
    assert lines[-1].startswith("It is split by wearer")


def test_an_edited_video_or_an_older_reader_is_noticed(tmp_path):
    def prepare():
        return egojax.prepare("recordings", tmp_path / "raw", data_dir=tmp_path, workers=1)

    video = record(tmp_path / "raw/a.avi", wandering(40, side=192))
    index, before = prepare(), video.stat()
    shutil.copy(video, tmp_path / "same").replace(video)
    assert prepare() == index
    with video.open("r+b") as file:  # Neither of its ends, its size nor its date changes.
        file.seek(2**20 + 50_000)
        file.write(bytes(1000))
    os.utime(video, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(UserError, match=r"other files, as .*a\.avi has changed"):
        prepare()

    path = tmp_path / "recordings/1.0.0/metadata.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"reader": 1}))
    with pytest.raises(UserError, match="the reader has changed"):
        prepare()
    assert Dataset(tmp_path, "recordings").index.clips == index.clips
