import dataclasses
import json
import os

import jax
import numpy as np
import pytest
import safetensors.numpy
from flax.traverse_util import flatten_dict

import egojax
from egojax import UserError
from egojax.cli import main
from egojax.training.recipe import model_spec
from egojax.weights.fitting import import_state_dicts
from egojax.weights.importing import import_weights
from egojax.weights.torch_files import read_weight_file
from tests.helpers import tiny_config
from tests.parity import gaze_attention_case
from tests.parity.glc_case import CASES, SPEC, imported_variables, released_weights


def zeros(layout):
    return {
        key: np.zeros(shape, np.float32) for key, shape in json.loads(layout.read_text()).items()
    }


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            lambda state: state.pop("blocks.3.mlp.fc1.bias"),
            "lacks params/encoder/block_3/mlp_in/bias",
        ),
        (lambda state: state.pop("decode_block1.proj.bias"), "lacks params/decoder"),
        (lambda state: state.update(extra=np.zeros(1)), "no place for extra"),
        (lambda state: state.update({"norm.weight": np.zeros(768)}), r"\(768,\), not \(1536,\)"),
        (lambda state: state.update({"blocks.0.attn.pool_k.weight": np.zeros(3)}), "has shape"),
        (lambda state: state["patch_embed.proj.bias"].fill(np.nan), "NaN"),
    ],
)
def test_every_weight_is_accounted_for(change, cause):
    state = zeros(CASES / "glc_gaze.layout.json")
    change(state)
    with pytest.raises(UserError, match=f"the.pyth: .*{cause}"):
        import_state_dicts([("the.pyth", state)], SPEC)


@pytest.mark.full_size
@pytest.mark.parametrize(
    ("layout", "spatial", "temporal", "new_pools"),
    [
        ("slowfast_mvit_b_16x4", "pos_embed_spatial", "pos_embed_temporal", 12),
        ("torchvision_mvit_v1_b", "pos_encoding.spatial_pos", "pos_encoding.temporal_pos", 0),
    ],
)
def test_kinetics_is_a_starting_point(real_data, tmp_path, layout, spatial, temporal, new_pools):
    state = zeros(real_data / f"weights/{layout}.keys.json")
    state[spatial][..., 0] = np.arange(56).repeat(56)  # The row's number.
    state[temporal][..., 0] = np.arange(8)
    safetensors.numpy.save_file(state, tmp_path / "k.safetensors")
    assert (
        main(["import", "glc_egtea", str(tmp_path / "k.safetensors"), f"--out={tmp_path}/k"]) == 0
    )

    model = egojax.load(tmp_path / "k")
    encoder = model.variables["params"]["encoder"]
    rows = np.clip((np.arange(64) + 0.5) * 56 / 64 - 0.5, 0, 55)
    np.testing.assert_allclose(
        encoder["spatial_position"][..., 0], np.tile(rows[:, None], 64), atol=1e-4
    )
    np.testing.assert_allclose(encoder["temporal_position"][:, 0], [0.5, 2.5, 4.5, 6.5])
    assert sum("encoder/block" in name for name in model.config.untrained) == new_pools
    assert "params/encoder/norm/scale" in model.config.untrained
    assert model.config.trained_on == ()
    with pytest.raises(UserError, match="starting point"):
        model.predict("any.mp4")

    ablation = model_spec(egojax.load_config("glc_egtea_no_global_token"))
    started = import_weights([tmp_path / "k"], ablation).variables["params"]["encoder"]
    np.testing.assert_array_equal(started["spatial_position"], encoder["spatial_position"])


@pytest.mark.full_size
def test_a_released_checkpoint_imports_through_the_command(tmp_path):
    torch = pytest.importorskip("torch")
    state = {f"module.{key}": torch.from_numpy(value) for key, value in released_weights().items()}
    checkpoint = {
        "epoch": 24,
        "model_state": state,
        "optimizer_state": {"state": {}},
        "cfg": "A: 1",
    }
    torch.save(checkpoint, tmp_path / "glc.pyth")
    assert main(["import", "glc_egtea", str(tmp_path / "glc.pyth"), f"--out={tmp_path}/glc"]) == 0
    model = egojax.load(tmp_path / "glc")
    jax.tree.map(np.testing.assert_array_equal, model.variables, imported_variables())
    assert [(seen.dataset, seen.split) for seen in model.config.trained_on] == [
        ("egtea", "train_split1")
    ]


def test_a_saved_model_starts_another_only_if_it_fits(run, model):
    spec = model_spec(tiny_config())
    imported = import_weights([run], spec)
    np.testing.assert_equal(
        flatten_dict(imported.variables), flatten_dict(jax.device_get(model.variables))
    )
    assert imported.spec.trained_on == model.config.trained_on
    with pytest.raises(UserError, match="another model"):
        import_weights([run], dataclasses.replace(spec, settings={**spec.settings, "width": 16}))


def test_the_real_file_of_another_model_is_refused(real_data):
    pytest.importorskip("torch")
    path = real_data / "weights/i3d_iga_best1_attn.pt"
    assert read_weight_file(path).state["fc.weight"].flat[0] == pytest.approx(0.05810694)
    with pytest.raises(UserError, match=r"attn\.pt: weights of another model"):
        import_weights([path], SPEC)


def test_loading_runs_no_code_from_the_file(tmp_path):
    torch = pytest.importorskip("torch")

    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model_state": MakesAFolder()}, tmp_path / "w.pt")
    with pytest.raises(UserError, match="plain weights"):
        read_weight_file(tmp_path / "w.pt")
    assert not (tmp_path / "ran").exists()


def real_head(real_data):
    torch = pytest.importorskip("torch")
    path = real_data / "weights/i3d_iga_best1_attn.pt"
    return (
        torch,
        path,
        {f"attn.{k}": torch.from_numpy(v) for k, v in read_weight_file(path).state.items()},
    )


@pytest.mark.full_size
def test_the_real_attention_head_loads_and_agrees_with_the_baseline(real_data, tmp_path):
    torch, real_file, head = real_head(real_data)
    from benchmarks.baseline.torch_gaze_attention import GazeAttention

    files = gaze_attention_case.released_files()
    for part in ("gaze", "base"):
        torch.save(
            {f"module.{k}": torch.from_numpy(v) for k, v in files[part].items()}, tmp_path / part
        )
    names = real_data / "egtea/action_annotation/action_idx.txt"
    words = [
        tmp_path / "gaze",
        real_file,
        tmp_path / "base",
        "--classes",
        names,
        "--out",
        tmp_path / "m",
    ]
    assert main(["import", "gaze_attention_egtea", *map(str, words)]) == 0
    model = egojax.load(tmp_path / "m")
    assert model.config.classes[1] == "Open fridge" and not model.config.untrained

    rng = np.random.default_rng(0)
    features, gaze = rng.random((3, 7, 7, 1024), "f"), np.eye(49, dtype="f")[[5, 20, 48]]
    ours = model.module.apply(model.variables, features, gaze, method="classify")
    inputs = torch.tensor(gaze)[None], torch.tensor(features).permute(3, 0, 1, 2)[None]
    expected = GazeAttention(head).classify(*inputs)[0].numpy()
    np.testing.assert_allclose(ours, expected, atol=1e-5 * np.abs(expected).max(), rtol=0)


@pytest.mark.full_size
@pytest.mark.parametrize(
    "config", ["gaze_attention_egtea", "gaze_attention_egtea_rgb", "i3d_egtea"]
)
def test_both_kinds_of_i3d_backbone_are_starting_points(real_data, config):
    spec = model_spec(egojax.load_config(config))
    kinetics = [
        (s, zeros(real_data / f"weights/pytorch_i3d_{s}_imagenet.keys.json"))
        for s in ("flow", "rgb")
    ]
    for files in (kinetics, [("both", gaze_attention_case.released_files()["base"])]):
        new = {name.split("/")[1] for name in import_state_dicts(files, spec).spec.untrained}
        assert new == ({"head"} if config == "i3d_egtea" else {"head", "gaze_network"})


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        (["attn"], "lacks"),
        (["base", "attn"], "lacks .*gaze_network"),
        (["base", "gaze"], "lacks .*head"),
        (["base", "gaze", "attn", "gaze"], "give each part once"),
    ],
)
def test_the_authors_files_must_all_be_there_once(parts, cause):
    files = gaze_attention_case.released_files()
    with pytest.raises(UserError, match=cause):
        import_state_dicts([(part, files[part]) for part in parts], gaze_attention_case.SPEC)
