"""The models on V-JEPA 2, with a tiny one in the Hub's layout."""

import csv
import json

import jax
import numpy as np
import pytest

import egojax
from egojax import UserError, analysis
from egojax.cli import main
from egojax.inference.programs import example_clip
from egojax.models import VJepa2
from egojax.tasks.build import weight_table
from egojax.training.plan import make_plan
from egojax.training.recipe import model_spec, resolve
from tests.helpers import assert_same_weights, encode, log_of, noise
from tests.hub import write_tiny_vjepa2

TINY = {
    **{"data.dataset": "egtea", "data.split": "train_split1", "validation.share": 0},
    **{"model.pooler.heads": 2, "input.frames": 4, "input.size": 64},
    **{"batch_size": 4, "steps": 3, "log_every": 1},
}


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    return write_tiny_vjepa2(tmp_path_factory.mktemp("hub") / "classifier")


def test_a_hub_classifier_names_actions_and_its_last_window_ends_with_the_video(
    classifier, tmp_path
):
    frames = noise(28, 48, 64)
    video = encode(tmp_path / "a.mp4", frames)
    assert main(["predict", str(classifier), str(video), "--out", str(tmp_path)]) == 0
    with (tmp_path / "a/actions.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [(float(row["start"]), float(row["end"])) for row in rows] == [(0, 0.76), (0.48, 1.08)]
    assert rows[0]["action"].startswith("Doing [thing") and not (tmp_path / "a/gaze.csv").exists()
    model = egojax.load(classifier)
    starts = [gaze.action.start for gaze in model.stream(frames[:6], fps=4)]
    assert starts == [0, 0, 0, 0, 0.5, 0.5]
    last, alone = (model.predict(part, fps=4).actions[-1] for part in (frames[:6], frames[2:6]))
    np.testing.assert_allclose(last.probabilities, alone.probabilities, rtol=1e-5)


def test_something_somethings_frames_are_a_third_of_a_second_apart():
    config = {"id2label": dict.fromkeys(range(174)), "frames_per_clip": 16, "crop_size": 256}
    how = VJepa2.input_from_hub(config)
    assert (how["frame_stride"] / how["fps"], how["short_side"]) == (1 / 3, 292)


def test_the_pooled_grid_is_the_mean_of_its_cells():
    whole = VJepa2(12, 1, 2, 8, patch=2)
    clip = np.random.default_rng(0).normal(size=(1, 12, 20, 32, 3)).astype(np.float32)
    tokens, variables = whole.init_with_output(jax.random.key(0), clip)
    pooled = whole.clone(pooled=True).apply(variables, clip)
    assert pooled.shape == (1, 3, 5, 8, 12)
    np.testing.assert_allclose(pooled[0, 1, 4, 2], tokens[0, 2:4, 8:, 4:6].mean((0, 1, 2)), 1e-4)


def test_with_gaze_the_cluster_recipe_pools_its_grid():
    spec = model_spec(egojax.load_config("vjepa_action_egtea", {"model.gaze": "latent"}))
    assert egojax.Model(spec, {}).task.output_shapes()["gaze_logits"].shape == (1, 4, 8, 8)


def test_an_encoder_alone_says_what_to_train(tmp_path):
    model = egojax.load(write_tiny_vjepa2(tmp_path / "m", classes=0))
    assert model(noise(16, 64, 64)[None])["features"].shape == (1, 8, 4, 4, 28)
    with pytest.raises(UserError, match="train vjepa_action_finetune --init"):
        model.predict(noise(3), fps=4)
    config = json.loads((tmp_path / "m/config.json").read_text())
    (tmp_path / "m/config.json").write_text(json.dumps(config | {"tubelet_size": 1}))
    with pytest.raises(UserError, match=r"config\.json.*tubelet_size is 1"):
        egojax.load(tmp_path / "m")


@pytest.mark.slow
@pytest.mark.parametrize("gaze", ["none", "latent"])
def test_it_trains_on_cached_features_and_works_with_every_command(
    classifier, data_dir, tmp_path, gaze
):
    config = egojax.load_config("vjepa_action_finetune", TINY | {"model.gaze": gaze})
    model = egojax.train(config, data_dir=data_dir, workdir=tmp_path / "run", init=classifier)
    assert ("gaze_kl" in log_of(tmp_path / "run")[0]) == (gaze == "latent")
    encoders = (each.variables["params"]["encoder"] for each in (model, egojax.load(classifier)))
    jax.tree.map(np.testing.assert_array_equal, *encoders)
    prediction = model.predict(noise(20, 64, 64), fps=24)
    assert len(prediction.actions) == 2 and np.isfinite(prediction.gaze).all() == (gaze == "latent")
    maps = analysis.explain_clips(model, noise(4, 64, 64)[None])
    assert maps["grad_cam"].any() and ("attention" in maps) == (gaze == "latent")
    page = tmp_path / "report.html"
    assert not main(["report", str(tmp_path / "run"), f"--data-dir={data_dir}", f"--out={page}"])
    folder = egojax.export(model, tmp_path / "out", stablehlo=True) / "stablehlo"
    clip, program = example_clip(model.task), (folder / "model.jax").read_bytes()
    answer = jax.export.deserialize(bytearray(program)).call(**clip)["class_logits"]
    np.testing.assert_allclose(answer, model(**clip)["class_logits"], atol=1e-5)


@pytest.mark.slow
def test_its_pytorch_export_has_the_hubs_own_arrays(classifier, tmp_path):
    torch = pytest.importorskip("torch")
    from safetensors.numpy import load_file

    folder = egojax.export(classifier, tmp_path / "out", torch=True)
    ours = torch.load(folder / "torch/pytorch_model.bin", weights_only=True)
    theirs = load_file(classifier / "model.safetensors")
    assert theirs.keys() - ours.keys() == {"vjepa2.predictor.proj.bias"}
    for name, tensor in ours.items():
        np.testing.assert_array_equal(tensor, theirs[name], strict=True)
    assert_same_weights(egojax.load(folder), egojax.load(classifier))


def test_labelled_videos_need_no_gaze_unless_a_table_could_be_meant_as_that(tmp_path, capfd):
    (raw := tmp_path / "raw").mkdir()
    for seed, name in enumerate("ab"):
        encode(raw / f"{name}.mp4", noise(30, seed=seed))
    (raw / "segments.csv").write_text("recording,start,end,action\na,0,1,cut\nb,0,1,stir\n")
    (raw / "eyes.csv").write_text("time,x,y\n0,1,1\n")
    command = ["prepare", "recordings", str(raw), f"--data-dir={tmp_path}/data"]
    assert main(command) == 1 and "a.csv: no such file" in capfd.readouterr().err
    (raw / "eyes.csv").unlink()
    assert main(command) == 0 and "a: no gaze, " in capfd.readouterr().out
    config = egojax.load_config("vjepa_action_finetune", {"model.gaze": "latent", "pretrained": ""})
    config.validation.share = 0.0
    with pytest.raises(UserError, match="has no gaze, which this model learns from"):
        egojax.train(config, data_dir=tmp_path / "data", workdir=tmp_path / "run")


@pytest.mark.parametrize("blocks", [0, 1])
def test_a_pooler_is_taken_whole_or_not_at_all(classifier, blocks):
    settings = TINY | {"model.pooler.blocks": blocks, "pretrained": str(classifier)}
    config, source = egojax.load_config("vjepa_action_finetune", settings), egojax.load(classifier)
    model = analysis.pretrained_model(config, source.config.classes)
    assert ("params/action_head/query_token" in model.config.untrained) == (not blocks)
    if blocks:  # transformers does not pool the grid.
        assert_same_weights(model, source)
        assert not weight_table(model.config).files


def test_validation_leaves_every_action_in_training_and_keeps_a_late_step(classifier, tmp_path):
    (raw := tmp_path / "raw").mkdir()
    encode(
        raw / "a.mp4",
        np.repeat([20, 230] * 5, 25)[:, None, None, None].astype("u1") + noise(250) // 16,
    )
    rows = [
        f"a,{i},{i + 0.9},{'last' if i == 9 else ['dark', 'light'][i % 2]}\n" for i in range(10)
    ]
    (raw / "segments.csv").write_text("recording,start,end,action\n" + "".join(rows))
    (raw / "splits.csv").write_text("recording,split\na,train\n")
    egojax.prepare("recordings", raw, data_dir=tmp_path)
    small = {k: v for k, v in TINY.items() if k.startswith(("model", "input", "batch"))}
    config = egojax.load_config(
        "vjepa_action_finetune", small | {"steps": 90, "validation.every": 30}
    )
    plan = make_plan(resolve(config), tmp_path)
    assert {clip.labels["action"] for clip in plan.clips} == {0, 1, 2}
    assert {clip.labels["action"] for clip in plan.validation_clips} == {0}
    egojax.train(config, data_dir=tmp_path, workdir=tmp_path / "run", init=classifier)
    scores = [line["probability"] for line in log_of(tmp_path / "run", "validation.jsonl")]
    assert scores[0] < max(scores) > 0.5
