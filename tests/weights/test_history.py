import dataclasses

import pytest
import safetensors.numpy

import egojax
from egojax import UserError
from egojax.cli import main
from egojax.data.dataset import Dataset
from egojax.evaluation.overlap import describe_overlap
from egojax.weights.importing import import_weights
from egojax.weights.torch_files import export_state_dict
from tests.helpers import TINY, flags, tiny_config


def saved_as(model, path):
    state = export_state_dict(model.config, model.variables)
    safetensors.numpy.save_file({key: array.copy() for key, array in state.items()}, path)
    return path


def test_a_file_with_no_history_is_not_given_the_new_runs(model, data_dir, tmp_path):
    config = tiny_config(steps=1, **{"data.split": "train_split2"})
    file = saved_as(model, tmp_path / "mine.safetensors")
    tuned = egojax.train(config, data_dir=data_dir, workdir=tmp_path / "run", init=file)
    unknown, own = tuned.config.trained_on
    assert (unknown.known, unknown.split, own.known, own.split) == (False, "", True, "train_split2")
    scores = egojax.evaluate(tuned, data_dir=data_dir)
    assert scores["split"] == "test_split2" and "may have seen" in scores["notes"][0]


def test_the_released_weights_saw_split_1_whatever_the_config(model, data_dir, tmp_path):
    file = saved_as(model, tmp_path / "MViT_Egtea_ckpt.safetensors")
    settings = flags(TINY | {"data.split": "train_split2"})
    assert main(["import", "demo", str(file), f"--out={tmp_path}/m", *settings]) == 0
    real = dataclasses.replace(Dataset(data_dir, "egtea").index, origin="egtea")
    for spec in (egojax.load(tmp_path / "m").config, import_weights([file], model.config).spec):
        assert "holds 3 of the 3 clips" in describe_overlap(spec, real, "test_split2")
        assert describe_overlap(spec, real, "test_split1") is None


@pytest.mark.slow
def test_a_renamed_checkpoint_is_known_by_the_config_in_it(model, tmp_path):
    torch = pytest.importorskip("torch")
    import numpy as np

    state = {
        k: torch.tensor(v) for k, v in export_state_dict(model.config, model.variables).items()
    }
    config = "TRAIN:\n  DATASET: Ego4dgaze\n"
    torch.save({"model_state": state, "cfg": config, "best": np.float64(0.4)}, tmp_path / "a.pt")
    (seen,) = import_weights([tmp_path / "a.pt"], model.config).spec.trained_on
    assert (seen.dataset, seen.split, seen.known) == ("ego4d", "train", True)


@pytest.mark.slow
def test_the_history_survives_pytorch_files(model, action_model, data_dir, tmp_path):
    pytest.importorskip("torch")
    for name, source in (("gaze", model), ("action", action_model)):
        files = sorted(egojax.export(source, tmp_path / name, torch=True).glob("torch/*"))
        spec = import_weights(files, dataclasses.replace(source.config, trained_on=())).spec
        assert spec.trained_on == source.config.trained_on
    config = tiny_config(steps=1, **{"data.split": "train_split2"})
    file = tmp_path / "gaze/torch/glc.pyth"
    tuned = egojax.train(config, data_dir=data_dir, workdir=tmp_path / "run", init=file)
    with pytest.raises(UserError, match="was trained on train_split1"):
        egojax.evaluate(tuned, data_dir=data_dir)
