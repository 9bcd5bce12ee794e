import json

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest

import egojax
from egojax.cli import main
from egojax.weights.fitting import import_state_dicts
from egojax.weights.torch_files import export_state_dict, read_weight_file
from tests.helpers import assert_same_weights, in_acceptance, in_ci
from tests.parity import gaze_attention_case, glc_case


def assert_close(ours, expected, tolerance=1e-4):
    for name, value in expected.items():
        np.testing.assert_allclose(ours[name], value, atol=tolerance * np.abs(value).max())


@pytest.mark.parametrize("fixture", [in_ci("model"), in_acceptance("action_model")])
def test_stablehlo_matches_the_model_at_any_batch_size(request, tmp_path, fixture):
    model = request.getfixturevalue(fixture)
    folder = egojax.export(model, tmp_path / "out", stablehlo=True) / "stablehlo"
    program = jax.export.deserialize(bytearray((folder / "model.jax").read_bytes()))
    assert program.platforms == ("cpu", "cuda", "tpu")
    inputs, outputs = (dict(np.load(folder / f"test_{kind}.npz")) for kind in ("input", "output"))
    signature = json.loads((folder / "signature.json").read_text())
    assert signature["inputs"]["rgb"] == {
        "dtype": "uint8",
        "shape": ["batch", *inputs["rgb"].shape[1:]],
    }
    assert signature["outputs"].keys() == outputs.keys() >= {"gaze_logits", "heatmaps"}
    three = {name: np.concatenate([x, x[:, ::-1], x // 2]) for name, x in inputs.items()}
    answers = program.call(**three)
    assert_close(answers, model(**three))
    assert_close({name: value[:1] for name, value in answers.items()}, outputs)


def test_plain_orbax_restores_a_bfloat16_export(run, model, tmp_path):
    assert main(["export", str(run), f"--out={tmp_path}/out", "--bfloat16"]) == 0
    restored = ocp.PyTreeCheckpointer().restore(tmp_path / "out/variables")
    rounded = jax.tree.map(lambda x: x.astype(jnp.bfloat16), model.variables["params"])
    jax.tree.map(np.testing.assert_array_equal, restored["params"], rounded)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(restored["params"])} == {"bfloat16"}
    loaded = egojax.load(tmp_path / "out")
    assert {leaf.dtype.name for leaf in jax.tree.leaves(loaded.variables)} == {"float32"}


@pytest.mark.parametrize("fixture", ["model", "action_model"])
def test_a_small_model_comes_back_from_the_authors_layout(request, fixture):
    model = request.getfixturevalue(fixture)
    state = export_state_dict(model.config, model.variables)
    assert_same_weights(import_state_dicts([("state", state)], model.config), model)


@pytest.mark.full_size
@pytest.mark.parametrize("case", [glc_case, gaze_attention_case])
def test_importing_then_exporting_returns_the_same_tensors(tmp_path, case):
    pytest.importorskip("torch")
    egojax.export(egojax.Model(case.SPEC, case.imported_variables()), tmp_path / "m", torch=True)
    written = {path.stem: read_weight_file(path).state for path in tmp_path.glob("m/torch/*")}
    released = {"glc": case.released_weights()} if case is glc_case else case.released_files()
    assert {k: v.keys() for k, v in written.items()} == {k: v.keys() for k, v in released.items()}
    for file, state in released.items():
        for key, tensor in state.items():
            assert written[file][key].shape == tensor.shape
            assert "num_batches" in key or np.array_equal(written[file][key], tensor)
