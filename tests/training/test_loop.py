import json
import shutil

import jax
import numpy as np
import pytest

import egojax
from egojax import UserError
from egojax.system.files import locked
from tests.helpers import losses_of, tiny_config


def test_a_run_folder(run, model):
    assert sorted(path.name for path in (run / "checkpoints").iterdir()) == ["2", "4", "6"]
    assert [step for step, _ in losses_of(run)] == [1, 2, 3, 4, 5, 6]
    assert json.loads((run / "config.json").read_text())["model"]["width"] == 8
    assert b"gaze_kl" in next(run.glob("tensorboard/events.*")).read_bytes()
    assert model.config.threshold is not None and model.config.trained_on[0].generated


def test_resuming_gives_the_same_run(run, model, data_dir, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    shutil.rmtree(copy / "checkpoints/6")
    (copy / "checkpoints/4").rename(copy / "checkpoints/4.orbax-checkpoint-tmp")
    with (copy / "metrics.jsonl").open("a") as log:
        log.write('{"step": 7, "lo')
    resumed = egojax.train(tiny_config(checkpoint_every=3), data_dir=data_dir, workdir=copy)
    jax.tree.map(np.testing.assert_array_equal, resumed.variables, model.variables)
    assert losses_of(copy) == losses_of(run)
    assert sorted(path.name for path in copy.glob("checkpoints/*")) == ["2", "3", "6"]
    assert resumed.config == model.config == egojax.load(copy).config


def test_a_finished_run_is_left_alone(run, data_dir):
    before = {path: path.stat().st_mtime_ns for path in run.rglob("[!.]*")}
    egojax.train(tiny_config(), data_dir=data_dir, workdir=run)
    assert before == {path: path.stat().st_mtime_ns for path in run.rglob("[!.]*")}


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"seed": 1}, "seed was 0, not 1"),
        ({"steps": 4}, "steps was 6, not 4"),
        ({"data.split": "train_split2"}, "data.split"),
        (
            {"batch_size": 6},
            "4 devices cannot share equally; use 4 or 8, with --config.reference_batch_size=6",
        ),
        ({"data.split": "train"}, "no split 'train'"),
        ({"input.size": 50}, "32 divides"),
        ({"input.framing": "center"}, "framing"),
        ({"dtype": "float16"}, "dtype"),
        ({"log_every": 0}, "log_every"),
        ({"augmentation.most_zoom": 0.5}, "most_zoom"),
    ],
)
def test_another_or_an_impossible_run_is_refused(run, data_dir, overrides, cause):
    with pytest.raises(UserError, match=cause):
        egojax.train(tiny_config(**overrides), data_dir=data_dir, workdir=run)


def test_a_folder_in_other_use_is_refused(run, data_dir, tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(UserError, match="holds other files"):
        egojax.train(tiny_config(), data_dir=data_dir, workdir=tmp_path)
    with locked(run / ".lock", run), pytest.raises(UserError, match="another egojax"):
        egojax.train(tiny_config(), data_dir=data_dir, workdir=run)


def test_another_tools_run_is_refused(data_dir, tmp_path):
    (tmp_path / "config.json").write_text('{"format": 1, "run": "mine"}')
    with pytest.raises(UserError, match="holds other files"):
        egojax.train(tiny_config(), data_dir=data_dir, workdir=tmp_path)


def test_a_path_that_orbax_would_spoil_is_refused(data_dir, tmp_path):
    with pytest.raises(UserError, match="cannot save under"):
        egojax.train(tiny_config(), data_dir=data_dir, workdir=tmp_path / "old[1]/run")
