import csv
import dataclasses
import json
import re
import shutil
import subprocess
from html.parser import HTMLParser

import flax.linen as nn
import numpy as np
import pytest

import egojax
from egojax.analysis.results import Results, Run
from egojax.cli import main
from egojax.data.dataset import Dataset
from egojax.data.raw import egtea
from egojax.system.plugins import run_file
from egojax.tasks.classification import ClassificationTask
from egojax.viz.report.plots import most_differing
from tests.helpers import OWN_MODEL, own_config

NAMES = ["<script>alert(1)</script>", "=1+1", "$a_b$ & 100%"]
BROWSER = shutil.which("chromium") or shutil.which("google-chrome")


def tiny_classifier():
    class Colours(nn.Module):
        width: int
        classes: int = 1

        @nn.compact
        def __call__(self, rgb, clip_keys=None):
            return {"class_logits": nn.Dense(self.classes)(self.width * rgb.mean((1, 2, 3)))}

    egojax.register_architecture("colours", Colours, ClassificationTask)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Of models that compile in a moment, with names that other programs would run."""
    folder = tmp_path_factory.mktemp("report")
    egojax.synthesise(folder / "raw", clips=40, height=72)
    lines = (f"{NAMES[i % 3]}{'!' * (i // 3)} {i + 1}\n" for i in range(9))
    egtea.annotation_paths(folder / "raw")["action"].write_text("".join(lines))
    egojax.prepare("egtea", folder / "raw", data_dir=folder / "data")
    run_file(OWN_MODEL)
    tiny_classifier()
    runs = {"gaze0": {}, "gaze1": {"seed": 1}, "=1+1": {"model.width": 1}, "<script>": {"seed": 2}}
    for name, settings in runs.items():
        config = own_config(**settings).unlock()
        if "gaze" not in name:
            config.architecture = "colours"
            del config.loss.scale
        egojax.train(config, data_dir=folder / "data", workdir=folder / name)
    words = [*(folder / name for name in runs), "--data-dir", folder / "data"]
    assert main(["report", *map(str, words), f"--out={folder}/report.html"]) == 0
    return folder


def test_the_table_has_means_over_seeds_and_baselines(report):
    rows = list(csv.DictReader((report / "report.csv").read_text().splitlines()))
    by_name = {(row["model"], row["metric"]): row for row in rows}
    scores = [egojax.evaluate(report / f"gaze{seed}", data_dir=report / "data") for seed in (0, 1)]
    row, each = by_name["gaze0 + gaze1", "F1 (full)"], [s["full"]["f1"] for s in scores]
    measured = float(row["mean"]), float(row["deviation"])
    assert measured == pytest.approx((np.mean(each), np.std(each, ddof=1)), abs=1e-4)
    prior = float(by_name["Centre prior", "F1 (paper)"]["mean"])
    assert prior == pytest.approx(scores[0]["centre_prior"]["paper"]["f1"], abs=1e-4)
    accuracy = egojax.evaluate(report / "=1+1", data_dir=report / "data")["mean_class_accuracy"]
    assert float(by_name["'=1+1", "Mean class accuracy"]["mean"]) == pytest.approx(
        accuracy, abs=1e-4
    )
    assert {row["kind"] for row in rows} == {"measured", "baseline"}


def test_names_stay_text_and_nothing_is_fetched(report):
    tags, text, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), text.append
    parser.feed((report / "report.html").read_text())
    assert "script" not in dict(tags) and any(NAMES[0] in each for each in text)
    sources = [
        value for _, attributes in tags for key, value in attributes if key in ("src", "href")
    ]
    assert len(sources) > 20 and all(source.startswith("data:") for source in sources)
    assert r"\textless{}script\textgreater{} &" in (report / "report.tex").read_text()


@pytest.mark.skipif(not BROWSER, reason="needs Chromium or Chrome")
@pytest.mark.parametrize("width", [360, 1400])
def test_a_browser_shows_it_all_at_any_width(report, tmp_path, width):
    """A page around it measures it, since the report itself allows no script."""
    (tmp_path / "around.html").write_text(
        f'<iframe src="{(report / "report.html").as_uri()}" width="{width}"></iframe><script>'
        "onload = () => { const page = frames[0].document; document.title = JSON.stringify(["
        "page.documentElement.scrollWidth, page.scripts.length,"
        "Math.min(...[...page.images].map(image => image.naturalWidth)),"
        "Math.min(...[...page.querySelectorAll('video')].map(clip => clip.videoWidth))])}</script>"
    )
    options = ["--headless", "--no-sandbox", "--allow-file-access-from-files", "--dump-dom"]
    options += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command = [
        BROWSER,
        *options,
        f"--user-data-dir={tmp_path}",
        (tmp_path / "around.html").as_uri(),
    ]
    page = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    wide, scripts, image, video = json.loads(re.search(r"<title>(.*)</title>", page)[1])
    assert wide <= width and scripts == 0 and image > 0 and video == 96


def scored(data, right):
    clips = data.clips("test_split1")
    guesses = {
        c.name: {"logits": np.eye(9)[(c.labels["action"] + (not right(c))) % 9]} for c in clips
    }
    run = Run("run", "", {"top1": None, "by_clip": {"actions": guesses}}, [])
    return Results(data, "test_split1", [[run]]).rows(["ours"])


def as_egtea(data_dir, **changes):
    data = Dataset(data_dir, "egtea")
    clip = data.index.clips[0]
    clips = [dataclasses.replace(clip, name=f"{i}", recording=f"{i // 20}") for i in range(2022)]
    data.clips, data.index = lambda split: clips, dataclasses.replace(data.index, **changes)
    return data


def test_the_interval_counts_recordings_and_not_clips(data_dir):
    figure = scored(as_egtea(data_dir), lambda clip: int(clip.recording) % 2)[0].figures["Top-1"]
    assert figure.mean == pytest.approx(0.5, abs=0.01)
    assert (figure.high - figure.low) / 2 == pytest.approx(1.96 * 0.5 / np.sqrt(101), rel=0.15)


def test_published_figures_appear_only_for_the_real_split(data_dir):
    def published(data):
        return [row.figures["Top-1"].mean for row in scored(data, bool) if row.kind == "published"]

    assert published(as_egtea(data_dir, origin="egtea")) == [0.6958]
    assert not published(as_egtea(data_dir))
    part = Dataset(data_dir, "egtea")
    part.index = dataclasses.replace(part.index, origin="egtea")
    assert not published(part)


def test_the_classes_that_differ_most():
    first, second = (
        np.array([[2, 0, 0], [0, 2, 0], [1, 0, 1]]),
        np.array([[2, 0, 0], [2, 0, 0], [0, 0, 2]]),
    )
    assert most_differing(first, second) == [1, 2]
