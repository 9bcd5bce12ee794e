import csv
import dataclasses
import shutil

import jax
import numpy as np
import pytest

import egojax
from egojax import UserError
from egojax.cli import main
from egojax.data.dataset import Dataset
from egojax.data.examples import read_example
from egojax.data.video import Video
from egojax.data.views import fixed_view
from egojax.predicting.folder import write_prediction
from egojax.tasks.build import build
from egojax.training.recipe import model_spec
from tests.helpers import TINY_ACTION, encode, noise, tiny_action_config


def test_resuming_gives_the_same_run(action_run, action_model, data_dir, tmp_path):
    copy = shutil.copytree(action_run, tmp_path / "run")
    shutil.rmtree(copy / "checkpoints/4")
    resumed = egojax.train(tiny_action_config(), data_dir=data_dir, workdir=copy)
    jax.tree.map(np.testing.assert_array_equal, resumed.variables, action_model.variables)
    assert resumed.config.classes[:2] == ("Slide bun", "Slide bagel")


def test_evaluation_by_hand(action_run, action_model, data_dir, capfd):
    dataset = Dataset(data_dir, "egtea")
    right, hits = [], []
    for clip in dataset.clips("train_split1"):
        view, logits = fixed_view(clip.size, action_model.config.preprocessing), []
        for segment in np.arange(clip.length // 16 * 16).reshape(-1, 16):
            example = read_example(dataset, clip, segment, view, action_model.task.preprocessing)
            flow = (example["flow"] - 127.5) * example["flow_scale"][:, None, None]
            outputs = action_model(rgb=example["rgb"][None], flow=flow[None])
            logits.append(outputs["class_logits"][0])
            for step, cells in enumerate(outputs["gaze_logits"][0]):
                points = example["gaze"][8 * step :][:8][example["fixating"][8 * step :][:8]]
                fixated = {
                    2 * int(2 * y) + int(2 * x)
                    for x, y in points
                    if 0 <= min(x, y) <= max(x, y) < 1
                }
                hits += [int(cells.argmax()) in fixated] if fixated else []
        right.append(np.argsort(-np.mean(logits, 0)).tolist().index(clip.labels["action"]))
    scores = egojax.evaluate(action_model, data_dir=data_dir, split="train_split1")
    assert (scores["top1"], scores["top5"]) == (
        np.mean(np.less(right, 1)),
        np.mean(np.less(right, 5)),
    )
    assert (scores["gaze_accuracy"], scores["gaze_steps"]) == (np.mean(hits), len(hits))
    assert main(["eval", str(action_run), f"--data-dir={data_dir}"]) == 0
    assert "mean class accuracy" in capfd.readouterr().out


@pytest.mark.parametrize(("frames", "starts"), [(1, [0]), (5, [0]), (40, [0, 0.68, 1.32])])
def test_predict_writes_actions_and_gaze(action_model, tmp_path, frames, starts):
    classes = ("=1+1", 'a, "b"', "é", "-x", "@y", "+z", "<b>", "7", "8")
    model = egojax.Model(
        dataclasses.replace(action_model.config, classes=classes), action_model.variables
    )
    write_prediction(
        model, encode(tmp_path / "v.mp4", noise(frames)), tmp_path / "out", {"overlay"}
    )
    rows = list(csv.DictReader((tmp_path / "out/actions.csv").read_text().splitlines()))
    assert [float(row["start"]) for row in rows] == pytest.approx(starts)
    assert float(rows[-1]["end"]) == pytest.approx((frames - 1) / 25)
    for row in rows:
        names = [row["action"], *(row[f"action_{rank}"] for rank in range(2, 6))]
        assert {name.lstrip("'") for name in names} <= set(classes)
        assert not any(name[0] in "=+-@" for name in names)
        assert float(row["probability"]) >= float(row["probability_2"])
    assert len((tmp_path / "out/gaze.csv").read_text().splitlines()) == frames + 1
    assert len(list(Video(tmp_path / "out/overlay.mp4"))) == frames


@pytest.mark.parametrize(
    ("name", "terms", "outputs"),
    [
        ("gaze_attention_egtea_gumbel", {"cross_entropy", "gaze_kl"}, {"gaze_logits"}),
        ("gaze_attention_egtea_rgb", {"cross_entropy", "gaze_kl"}, {"gaze_logits"}),
        ("gaze_attention_egtea_recorded", {"cross_entropy"}, set()),
        ("i3d_egtea", {"cross_entropy"}, set()),
    ],
)
def test_each_comparison_has_its_loss_and_outputs(data_dir, name, terms, outputs):
    config = egojax.load_config(name, {k: v for k, v in TINY_ACTION.items() if "flow" not in k})
    task, dataset = build(model_spec(config), **config.loss), Dataset(data_dir, "egtea")
    clip, variables = dataset.index.clips[0], task.variable_shapes()
    example = read_example(
        dataset, clip, np.arange(16), fixed_view(clip.size, task.preprocessing), task.preprocessing
    )
    batch, keys = jax.tree.map(lambda x: x[None], example), jax.random.key(0)[None]
    assert set(jax.eval_shape(task.loss, variables, batch, keys, 0)[0]) == terms
    assert (
        set(jax.eval_shape(task.predict, variables, batch))
        == {"class_logits", "features"} | outputs
    )
    assert ("flow" in variables["params"]) == ("rgb" not in name)


def without_gaze_network(model, gaze):
    variables = {
        kind: {k: v for k, v in tree.items() if k != "gaze_network"}
        for kind, tree in model.variables.items()
    }
    settings = {**model.config.settings, "gaze": gaze}
    return egojax.Model(dataclasses.replace(model.config, settings=settings), variables)


def test_plain_i3d_predicts_actions_alone(action_model, tmp_path):
    video = encode(tmp_path / "v.mp4", noise(20))
    write_prediction(
        without_gaze_network(action_model, "none"), video, tmp_path / "out", {"overlay", "heatmaps"}
    )
    assert {p.name for p in tmp_path.glob("out/*")} == {
        "actions.csv",
        "overlay.mp4",
        "prediction.json",
    }


def test_a_model_says_what_input_it_lacks(action_model):
    rgb, flow = noise(16, 64, 64)[None], np.zeros((1, 16, 64, 64, 2), "f")
    recorded = without_gaze_network(action_model, "recorded")
    with pytest.raises(UserError, match="flow is NoneType"):
        action_model(rgb=rgb)
    with pytest.raises(UserError, match="gaze is NoneType"):
        recorded(rgb=rgb, flow=flow)
    with pytest.raises(UserError, match="recorded gaze"):
        recorded.predict(rgb[0], fps=24)
    looks = [
        recorded(rgb, flow, gaze=np.full((1, 16, 2), at))["class_logits"] for at in (0.2, np.nan)
    ]
    assert np.isfinite(looks).all() and (looks[0] != looks[1]).any()
