import json
import shutil

import numpy as np
import pytest

import egojax
from egojax import UserError
from egojax.cli import main
from tests.helpers import assert_same_weights, flags, noise
from tests.hub import COMMIT, SMALL
from tests.scenes import TINY_LIVE


@pytest.fixture
def go_offline(monkeypatch):
    return lambda: monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


def test_an_encoder_is_downloaded_once_with_a_bar(hub, tiny_dinov2, go_offline, capfd):
    model = egojax.load(f"hf://{SMALL}")
    assert "100%" in capfd.readouterr().err
    assert_same_weights(model, egojax.load(tiny_dinov2))
    assert model(noise(1, 224, 224)[None])["features"].shape == (1, 1, 16, 16, 16)
    hub.requests.clear()
    egojax.load(f"hf://{SMALL}@{COMMIT}")
    assert not hub.requests
    go_offline()
    assert_same_weights(egojax.load(f"hf://{SMALL}"), model)
    with pytest.raises(UserError, match="egojax train live_gaze_finetune --init hf://"):
        model.predict(noise(2), fps=24)


def test_an_export_on_the_hub_is_a_model(hub, model, go_offline):
    egojax.export(model, hub.root / "lab/gaze")
    assert egojax.load("hf://lab/gaze").fingerprint == model.fingerprint
    go_offline()
    assert egojax.load("hf://lab/gaze").fingerprint == model.fingerprint


def test_a_run_needs_the_hub_only_to_start(hub, recording_data, tmp_path, go_offline):
    train = ["train", "live_gaze_finetune", f"--data-dir={recording_data}", *flags(TINY_LIVE)]
    assert main([*train, f"--workdir={tmp_path}/run", "--config.steps=2"]) == 0
    assert any(COMMIT in path for path in hub.requests)
    shutil.rmtree(tmp_path / "hub-cache")
    go_offline()
    assert main([*train, f"--workdir={tmp_path}/run", "--config.steps=3"]) == 0
    assert np.isfinite(egojax.load(tmp_path / "run").predict(noise(2), fps=24).gaze).all()


def test_import_takes_a_hub_name(hub, tmp_path):
    assert main(["import", "live_gaze_finetune", f"hf://{SMALL}", f"--out={tmp_path}/m"]) == 0
    spec = egojax.load(tmp_path / "m").config
    assert spec.settings["encoder"]["width"] == 16 and spec.trained_on == ()
    assert {path.split("/")[1] for path in spec.untrained} == {"gaze_head"}


@pytest.mark.parametrize(
    ("name", "state", "cause"),
    [
        ("facebook/dinov2-smal", "", "no such model.*spelling"),
        (f"{SMALL}@v9", "", "no such revision"),
        ("dinov2", "", "give hf://ORG/NAME"),
        ("lab/bert", "", "it is a 'bert' model"),
        ("lab/notes", "", "has neither config.json"),
        (SMALL, "offline", f"put config.json and model.safetensors from https://.*{SMALL}.*--init"),
        (SMALL, "cut", "could not be downloaded"),
    ],
)
def test_a_bad_start_gets_one_line_and_leaves_no_run(
    hub, recording_data, tmp_path, go_offline, name, state, cause
):
    for repo, file in (("bert", "config.json"), ("notes", "README.md")):
        (hub.root / "lab" / repo).mkdir(parents=True)
        (hub.root / "lab" / repo / file).write_text(json.dumps({"model_type": "bert"}))
    hub.cut = state == "cut"
    if state == "offline":
        go_offline()
    with pytest.raises(UserError, match=cause) as raised:
        egojax.train(
            "live_gaze_finetune",
            data_dir=recording_data,
            workdir=tmp_path / "run",
            init=f"hf://{name}",
        )
    assert "\n" not in str(raised.value) and not (tmp_path / "run").exists()
    if state == "cut":
        hub.cut = False
        assert egojax.load(f"hf://{SMALL}").config.settings["encoder"]["depth"] == 2


def test_a_file_that_is_cut_short_in_the_cache_is_named(hub, recording_data, tmp_path):
    egojax.load(f"hf://{SMALL}")
    blob = next(tmp_path.glob("hub-cache/*/snapshots/*/model.safetensors")).resolve()
    blob.chmod(0o644)
    blob.write_bytes(blob.read_bytes()[:9000])
    with pytest.raises(UserError, match=f"{blob}: not a whole file.*delete it"):
        egojax.train("live_gaze_finetune", data_dir=recording_data, workdir=tmp_path / "run")
    assert not (tmp_path / "run").exists()
    blob.unlink()
    egojax.load(f"hf://{SMALL}@{COMMIT}")
