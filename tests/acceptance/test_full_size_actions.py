import csv
import json

import pytest

from tests.acceptance.commands import egojax
from tests.helpers import NEON_VIDEO, encode, noise

pytestmark = pytest.mark.acceptance


def test_the_paper_config_trains_resumes_and_predicts(real_data, tmp_path):
    data, run = tmp_path / "data", tmp_path / "run"
    egojax("synth", tmp_path / "raw", "--clips", 5)
    _, seconds = egojax("prepare", "egtea", tmp_path / "raw", "--data-dir", data, "--flow")
    print(f"Preparing 5 clips with flow took {seconds:.0f} s")
    train = ("train", "gaze_attention_egtea", "--data-dir", data, "--workdir", run)
    for steps in (2, 3):
        egojax(*train, f"--config.steps={steps}", "--config.batch_size=2", "--config.log_every=1")
    lines = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert [line["step"] for line in lines] == [1, 2, 3]

    videos = real_data / NEON_VIDEO, encode(tmp_path / "short.mp4", noise(5, 240, 320))
    _, seconds = egojax("predict", run, *videos, "--out", tmp_path / "out")
    print(f"Predicting took {seconds:.0f} s")
    for video, segments in zip(videos, (5, 1), strict=True):
        table = (tmp_path / "out" / video.stem / "actions.csv").read_text()
        assert len(list(csv.DictReader(table.splitlines()))) == segments
