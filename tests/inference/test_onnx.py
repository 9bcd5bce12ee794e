import dataclasses
import json
import subprocess
import sys

import jax
import numpy as np
import pytest

import egojax
from egojax import UserError
from egojax.analysis import pretrained_model
from egojax.cli import main
from egojax.tasks.build import build
from egojax.training.recipe import model_spec
from tests.helpers import noise, tiny_config
from tests.hub import write_tiny_vjepa2

pytestmark = pytest.mark.onnx
CALLER = """
import sys
sys.modules["jax"] = None
import numpy as np, onnxruntime
session = onnxruntime.InferenceSession("out/onnx/model.onnx")
names = [each.name for each in session.get_outputs()]
run = lambda inputs: dict(zip(names, session.run(None, inputs)))
np.savez("case.npz", **run(dict(np.load("out/onnx/test_input.npz"))))
state = {i.name: np.zeros(i.shape, "f") for i in session.get_inputs() if "state" in i.name}
given, answers = np.load("frames.npz"), []
for rgb, elapsed in zip(given["frames"], given["elapsed"]):
    answers.append(run({"rgb": rgb, "elapsed": np.float32([elapsed]), **state}))
    state = {name: answers[-1]["next_" + name] for name in state}
np.savez("answers.npz", **{name: [each[name] for each in answers] for name in names})
"""


def assert_close(ours, expected):
    for name, value in expected.items():
        np.testing.assert_allclose(ours[name], value, atol=1e-4 * np.abs(value).max())


@pytest.mark.parametrize("fixture", ["causal_folder", "live_run"])
def test_a_live_model_runs_in_onnx_runtime_without_jax(request, fixture, tmp_path, capfd):
    folder = request.getfixturevalue(fixture)
    model = egojax.load(folder)
    size, live = model.config.preprocessing.size, model.live()
    capfd.readouterr()
    assert main(["export", str(folder), f"--out={tmp_path}/out", "--onnx"]) == 0
    assert capfd.readouterr().err == ""
    frames, elapsed = noise(50, size, size), np.random.default_rng(0).uniform(0.005, 0.1, 50)
    np.savez(tmp_path / "frames.npz", frames=frames, elapsed=elapsed)
    subprocess.run([sys.executable, "-c", CALLER], cwd=tmp_path, check=True)
    assert_close(np.load(tmp_path / "case.npz"), np.load(tmp_path / "out/onnx/test_output.npz"))
    answers = [live.push(*each) for each in zip(frames, elapsed.cumsum(), strict=True)]
    expected = {
        "point": np.array([(gaze.x, gaze.y) for gaze in answers]) / size,
        "confidence": [[gaze.confidence] for gaze in answers],
        "heatmap": [gaze.heatmap for gaze in answers],
    }
    assert_close(np.load(tmp_path / "answers.npz"), expected)
    signature = json.loads((tmp_path / "out/onnx/signature.json").read_text())
    assert (signature["resize_filter"], signature["antialias"]) == ("bicubic", True)


def test_another_model_exports_for_a_clip(tiny_dinov2, tmp_path):
    import onnxruntime

    model = egojax.load(tiny_dinov2)
    folder = egojax.export(model, tmp_path / "out", onnx=True) / "onnx"
    inputs = {"rgb": noise(1, 224, 224, seed=1)[None]}
    (features,) = onnxruntime.InferenceSession(folder / "model.onnx").run(["features"], inputs)
    assert_close({"features": features}, model(**inputs))


def test_a_model_that_the_converter_cannot_take_is_refused_by_name(tmp_path):
    spec = model_spec(tiny_config())
    zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, "f"), build(spec).variable_shapes())
    with pytest.raises(UserError, match="'glc' cannot be converted to ONNX"):
        egojax.export(egojax.Model(spec, zeros), tmp_path / "out", onnx=True)
    assert not list(tmp_path.iterdir())


def test_a_graph_that_differs_is_refused_by_name(causal_model, tmp_path, monkeypatch):
    monkeypatch.setattr("egojax.inference.onnx_program.TOLERANCE", 1e-12)
    with pytest.raises(UserError, match="'live_gaze' cannot be converted"):
        egojax.export(causal_model, tmp_path / "out", onnx=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("gaze", ["none", "latent"])
def test_the_models_on_vjepa_export(tmp_path, gaze):
    import onnxruntime

    settings = {"model.gaze": gaze, "model.pooler.heads": 2, "input.size": 32, "input.frames": 4}
    settings["pretrained"] = str(write_tiny_vjepa2(tmp_path / "encoder", classes=0))
    start = pretrained_model(egojax.load_config("vjepa_action_finetune", settings), "abc")
    model = egojax.Model(dataclasses.replace(start.config, untrained=()), start.variables)
    folder = egojax.export(model, tmp_path / "out", onnx=True) / "onnx"
    inputs = {"rgb": noise(4, 32, 32, seed=1)[None]}
    expected = model(**inputs)
    results = onnxruntime.InferenceSession(folder / "model.onnx").run(list(expected), inputs)
    assert_close(dict(zip(expected, results, strict=True)), expected)
