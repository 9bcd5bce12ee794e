"""The first recipe on a real recording, with the published DINOv2."""

import itertools
import json
import tempfile

import numpy as np
import pytest

from benchmarks.commands import start
from egojax import Model, load_config, prepare, train
from egojax.data.dataset import Dataset
from egojax.data.features import FeatureCache
from egojax.data.frames import FrameSize
from egojax.data.video import Video
from egojax.evaluation.distances import compared
from egojax.evaluation.evaluating import with_horizon
from egojax.evaluation.gaze import errors_by_recording, gaze_windows, score_gaze
from egojax.evaluation.passes import Scoring
from egojax.predicting.live import LiveRun
from tests.acceptance.commands import egojax, scores_of
from tests.helpers import encode
from tests.scenes import write_recording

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


def held_out_errors(model, folder):
    """What `eval` gives, but from cached features, which all the models share."""
    data = Dataset(folder, "recordings")
    cache = FeatureCache(model.task, model.variables, data)
    scoring = Scoring(model, data, "test", data.clips("test"), cache=cache, label="")
    cache.fill((clip, np.array(w.frames)) for clip, each in gaze_windows(scoring) for w in each)
    scores = score_gaze(scoring)
    both = scores["full"], scores["centre_prior"]["full"]
    print([round(x, 4) for s in both for x in (s["distance"]["median"], s["f1"])], flush=True)
    return [errors_by_recording(scoring.clips, by["errors"]) for by in scores["by_clip"].values()]


def pooled(folds):
    return compared(
        *(
            {"take": np.vstack([rows for fold in each for rows in fold.values()])}
            for each in zip(*folds, strict=True)
        )
    )


@pytest.fixture(scope="module")
def folds(real_data, tmp_path_factory):
    folders = [tmp_path_factory.mktemp("fold") for _ in range(5)]
    for fold, data in enumerate(folders, 1):
        prepare("recordings", real_data / "egoexo4d", data_dir=data, fold=(fold, 5))
    return folders


def trained(data, settings):
    config = load_config("live_gaze_finetune", settings)
    with tempfile.TemporaryDirectory() as run:
        model = train(config, data_dir=data, workdir=run)
    print(f"{settings}: remembers {model.task.remembered_steps} steps", flush=True)
    return model


ALWAYS = {"model.gaze_head.optional": False}
VARIANTS = {
    "per_frame": {"model.gaze_head.blocks": 0},
    "larger": {"model.gaze_head.blocks": 0, "input.size": 224},
    "causal": ALWAYS,
    "distilled": ALWAYS | {"model.gaze_head.look_ahead": 3},
    "default": {},
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_five_folds_of_the_real_take(folds, variant):
    gains = []
    for seed in range(3):
        errors = [held_out_errors(trained(f, VARIANTS[variant] | {"seed": seed}), f) for f in folds]
        # The head was designed on validation stretches that lie in the last two fifths.
        for count in (3, 5):
            print(f"{variant}, seed {seed}, {count} folds:", scores := pooled(errors[:count]))
        gains.append(scores["below_prior"]["median"])
    print(f"{variant}: the pooled median distance is {np.mean(gains):.1%} below the prior's")
    assert min(gains) > 0


def test_how_far_lives_shortcuts_move_the_point(folds, real_data, tmp_path):
    """On the take, enlarged to a camera's size: bfloat16 products, and shrinking in the decoder."""
    model, size = trained(folds[-1], {}), FrameSize(1280, 960)
    frames = (frame.rgb(size) for frame in itertools.islice(Video(real_data / VIDEO), 1100, None))
    video = encode(tmp_path / "large.mp4", list(frames))
    exact = model.predict(video).gaze
    for dtype, shrunk in (("bfloat16", False), ("bfloat16", True)):
        run, lines = LiveRun(str(video)), []
        run.may_skip = shrunk
        run.follow(Model(model.config, model.variables, dtype), lines.append)
        points = [[line["x"], line["y"]] for line in map(json.loads, lines)]
        moves = 100 * np.hypot(*((points - exact) / (1280, 960)).T)
        print(f"{dtype}, {shrunk=}: median, 95%, most: {np.percentile(moves, [50, 95, 100])} %")
        assert np.median(moves) < 0.2


def test_anticipation_on_the_real_take(folds):
    ahead, still = [], []
    for data in folds:
        ahead.append(held_out_errors(trained(data, {"input.horizon": 0.5}), data))
        still.append(held_out_errors(with_horizon(trained(data, {}), 0.5), data))
    ahead, still = pooled(ahead), pooled(still)
    print(f"Half a second ahead: {ahead}\nPresent gaze held still: {still}")
    assert ahead["frames"] == still["frames"] > 900


def test_anticipation_on_generated_video(tmp_path):
    """The dot moves smoothly, so its place in half a second follows from the frames before."""
    video = write_recording(tmp_path / "raw/dots.mp4", seconds=60)
    prepare("recordings", video.parent, data_dir=tmp_path)
    lighter = {"model.gaze_head.dropout": 0.1, "model.gaze_head.blocks": 2, **ALWAYS}
    lighter |= {"optimizer.weight_decay": 0.05, "optimizer.learning_rate": 0.005}
    models = {
        "held still": with_horizon(trained(tmp_path, {}), 0.5),
        "defaults": trained(tmp_path, {"input.horizon": 0.5}),
        "lighter": trained(
            tmp_path, {"input.horizon": 0.5, "epochs": 20, "batch_size": 4} | lighter
        ),
    }
    scores = {name: pooled([held_out_errors(model, tmp_path)]) for name, model in models.items()}
    print(*scores.items(), sep="\n")
    assert scores["lighter"]["distance"]["median"] < scores["held still"]["distance"]["median"]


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
