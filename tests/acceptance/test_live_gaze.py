"""The first recipe on a real recording, with the published DINOv2."""

import json

import numpy as np
import pytest

from benchmarks.commands import start
from egojax import load_config, prepare, train
from egojax.data.dataset import Dataset
from egojax.data.features import FeatureCache
from egojax.data.video import Video
from egojax.evaluation.distances import compared
from egojax.evaluation.gaze import errors_by_recording, gaze_windows, score_gaze
from egojax.evaluation.passes import Scoring
from tests.acceptance.commands import egojax, scores_of
from tests.helpers import encode

pytestmark = pytest.mark.acceptance
TAKE = "egoexo4d/takes/cpr"
VIDEO = f"{TAKE}/frame_aligned_videos/downscaled/448/aria01_214-1.mp4"
GAZE = f"{TAKE}/eye_gaze/general_eye_gaze_2d.csv"


def recipe_costs(raw, folder, cache):
    data, run = ("--data-dir", folder / "data"), folder / "run"
    commands = (
        ("prepare", "recordings", raw, *data),
        ("train", "live_gaze_finetune", *data, "--workdir", run),
        ("eval", run, *data),
    )
    costs = {words[0]: start(words, cache) for words in commands}
    for name, cost in costs.items():
        print(f"{name}: {cost['seconds']:.1f} s, {cost['peak_bytes'] / 1e6:.0f} MB")
    return sum(c["seconds"] for c in costs.values()), max(c["peak_bytes"] for c in costs.values())


def test_the_first_recipe(real_data, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    seconds, peak = recipe_costs(real_data / "egoexo4d", tmp_path, tmp_path / "compiled")
    print(f"Together, with nothing compiled or cached before: {seconds:.0f} s")
    run, inputs = tmp_path / "run", (real_data / VIDEO, "--gaze", real_data / GAZE)
    print(*egojax("predict", run, *inputs, "--out", tmp_path / "out"))
    video = json.loads(next(tmp_path.glob("out/*/scores.json")).read_text())
    dataset = scores_of(run, tmp_path / "data")["full"]
    print("eval:", dataset["f1"], dataset["distance"])
    assert (video["frames"], video["seen_frames"]) == (275, 1104) and peak < 2e9
    assert video["f1"] == pytest.approx(dataset["f1"], abs=0.01)
    assert video["distance"]["mean"] == pytest.approx(dataset["distance"]["mean"], abs=0.003)


def held_out_scores(model, folder):
    """What `eval` gives, but from cached features, which the fifteen models share."""
    data = Dataset(folder, "recordings")
    cache = FeatureCache(model.task, model.variables, data)
    scoring = Scoring(model, data, "test", data.clips("test"), cache=cache)
    cache.fill((clip, np.array(w.frames)) for clip, each in gaze_windows(scoring) for w in each)
    scores = score_gaze(scoring)
    errors = [errors_by_recording(scoring.clips, by["errors"]) for by in scores["by_clip"].values()]
    return scores["full"], scores["centre_prior"]["full"], errors


def test_five_folds_of_the_real_take(real_data, tmp_path):
    folders = [tmp_path / f"data{fold}" for fold in range(1, 6)]
    for fold, data in enumerate(folders, 1):
        prepare("recordings", real_data / "egoexo4d", data_dir=data, fold=(fold, 5))
    gains = []
    for seed in range(3):
        config, folds = load_config("live_gaze_finetune", {"seed": seed}), []
        for data in folders:
            model = train(config, data_dir=data, workdir=data / f"run{seed}")
            *both, errors = held_out_scores(model, data)
            print(
                [round(x, 4) for s in both for x in (s["distance"]["median"], s["f1"])], flush=True
            )
            folds.append(errors)
        # The head was designed on validation stretches that lie in the last two fifths.
        for count in (3, 5):
            ours, priors = (
                {"take": np.vstack([rows for fold in each for rows in fold.values()])}
                for each in zip(*folds[:count], strict=True)
            )
            print(f"seed {seed}, {count} folds:", pooled := compared(ours, priors), flush=True)
        gains.append(pooled["below_prior"]["median"])
    print(f"The pooled median distance is {np.mean(gains):.1%} below the prior's")
    assert min(gains) > 0


def test_the_recipe_at_ten_times_the_length(real_data, tmp_path, monkeypatch):
    """The take's frames, over and over, with gaze at random. It measures cost, and no accuracy."""
    frames, costs = [frame.rgb() for frame in Video(real_data / VIDEO)], []
    for seconds in (60, 600):
        (raw := tmp_path / f"{seconds}/raw").mkdir(parents=True)
        monkeypatch.setenv("XDG_CACHE_HOME", str(raw.parent))
        encode(raw / "a.mp4", (frames * 11)[: 25 * seconds], codec="mpeg4")
        gaze = np.random.default_rng(0).normal(224, 30, (25 * seconds, 2))
        table = np.c_[np.arange(len(gaze)), gaze]
        np.savetxt(raw / "a.csv", table, "%d", ",", header="frame,x px,y px", comments="")
        taken, peak = recipe_costs(raw, raw.parent, tmp_path / "compiled")
        size = sum(path.stat().st_size for path in raw.parent.glob("egojax/features/*/*"))
        print(f"{seconds} s of video: {taken:.0f} s, {size / 1e6:.0f} MB of features")
        costs.append((peak, size))
    (short_peak, short_size), (long_peak, long_size) = costs
    assert long_peak < 1.15 * short_peak and long_size < 11 * short_size
