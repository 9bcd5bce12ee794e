"""The trainer's settings and safeguards, on a model that is defined outside the package."""

import dataclasses
import os
import shutil
import signal
import subprocess
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from ml_collections import ConfigDict

import egojax
from egojax import Preempted, UserError
from egojax.data.dataset import Dataset
from egojax.data.pipeline import Augmenter
from egojax.data.splitting import hold_out
from egojax.system.plugins import run_file
from egojax.tasks.task import Total
from egojax.training.plan import make_plan
from egojax.training.recipe import resolve
from egojax.weights import storage
from tests.helpers import (
    EGOJAX,
    OWN_MODEL,
    assert_same_weights,
    log_of,
    losses_of,
    own_config,
    tiny_action_config,
)


@pytest.fixture(scope="module")
def own_run(data_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "own"
    egojax.train(own_config(steps=12), data_dir=data_dir, workdir=folder)
    return folder


@pytest.fixture
def train(data_dir, tmp_path):
    def run(config=None, init=None, **overrides):
        config = config or own_config(**overrides)
        return egojax.train(config, data_dir=data_dir, workdir=tmp_path / "run", init=init)

    return run


def checkpoints(run):
    return sorted(path.name for path in (run / "checkpoints").iterdir())


def test_a_model_of_ones_own_needs_its_code_named_to_load(own_run, tmp_path):
    export = [EGOJAX, "export", own_run, "--out", tmp_path / "out", "--stablehlo"]
    refused = subprocess.run(export, capture_output=True, text=True)
    assert refused.returncode == 1 and "'patches', is not registered" in refused.stderr
    subprocess.run([*export, "--plugin", OWN_MODEL], check=True)
    assert_same_weights(egojax.load(tmp_path / "out"), egojax.load(own_run))


def test_the_last_three_checkpoints_are_kept(own_run):
    assert checkpoints(own_run) == ["10", "12", "8"]


def test_sigterm_saves_and_the_run_continues_unchanged(own_run, train, tmp_path, monkeypatch):
    calls, augment = iter(range(10**6)), Augmenter.__call__

    def signalling(self, clip, rng):
        if next(calls) == 13:
            os.kill(os.getpid(), signal.SIGTERM)
        return augment(self, clip, rng)

    monkeypatch.setattr(Augmenter, "__call__", signalling)
    with pytest.raises(Preempted, match="saved at step") as stop:
        train(steps=12, checkpoint_every=100)
    assert checkpoints(tmp_path / "run") == [str(stop.value).split()[-1]]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert_same_weights(train(steps=12, accumulation=1), egojax.load(own_run))
    assert losses_of(tmp_path / "run") == losses_of(own_run)


def failing_at(steps):
    own = run_file(OWN_MODEL)

    @dataclasses.dataclass(frozen=True)
    class Failing(own["FixationsOnly"]):
        def loss(self, variables, batch, clip_keys, step):
            total = super().loss(variables, batch, clip_keys, step)[0]["gaze_kl"]
            factor = jnp.where(jnp.isin(step + 1, jnp.array(steps)), jnp.inf, 1)
            return {"gaze_kl": Total(total.sum * factor, total.weight)}, {}

    egojax.register_architecture("failing", own["Patches"], Failing)
    return {"architecture": "failing"}


def test_a_step_that_is_not_finite_is_skipped(train, tmp_path):
    train(**failing_at([3]), steps=4, checkpoint_every=1)
    run = tmp_path / "run"
    assert [line.get("skipped_steps") for line in log_of(run)] == [None, None, 1, None]
    assert checkpoints(run) == ["1", "2", "4"] and "NaN" not in (run / "metrics.jsonl").read_text()


def test_steps_that_keep_failing_end_the_run_with_its_checkpoints_intact(train, tmp_path):
    with pytest.raises(UserError, match="not finite in 5 steps in a row"):
        train(**failing_at(range(4, 99)), steps=20, checkpoint_every=1)
    assert checkpoints(tmp_path / "run") == ["1", "2", "3"]


def test_weights_that_are_not_finite_are_never_saved(model, tmp_path):
    spoiled = jax.tree.map(lambda leaf: leaf * np.inf, model.variables)
    with pytest.raises(UserError, match="no longer finite"):
        storage.save_model(tmp_path / "model", model.config, spoiled)
    assert not list(tmp_path.iterdir())


def test_a_damaged_checkpoint_is_named_and_the_one_before_still_serves(own_run, train, tmp_path):
    run = shutil.copytree(own_run, tmp_path / "run")
    shutil.rmtree(run / "checkpoints/12")
    shutil.rmtree(next(run.glob("checkpoints/10/optimizer/ocdbt.*")))
    with pytest.raises(UserError, match="checkpoints/10: damaged"):
        train(steps=12)
    shutil.rmtree(run / "checkpoints/10")
    assert_same_weights(train(steps=12), egojax.load(own_run))


def test_too_little_shared_memory_is_found_first(train, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(UserError, match=r"/dev/shm: .*--shm-size"):
        train(**{"data.workers": 2})
    assert not (tmp_path / "run").exists()


def test_patterns_mark_weights_as_frozen_or_new(own_run, train):
    before = egojax.load(own_run).variables["params"]
    after = train(init=own_run, frozen="params/stem/*", new="*/readout/*", seed=1, steps=2)
    jax.tree.map(np.testing.assert_array_equal, after.variables["params"]["stem"], before["stem"])
    fresh = after.task.init(jax.random.key(1))["params"]["readout"]["kernel"]
    assert 0 < np.abs(after.variables["params"]["readout"]["kernel"] - fresh).max() < 0.01


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"frozen": "stem"}, r"'stem' matches no weight; .*params/stem/\*"),
        ({"frozen": "*"}, "no parameter to train"),
        ({"accumulation": 2}, "in 2 micro-batches; use 8"),
        ({"validation.share": 0.9}, "0 to 0.5"),
        ({"remat": True}, "remat"),
    ],
)
def test_impossible_settings_are_refused(train, settings, cause):
    with pytest.raises(UserError, match=cause):
        train(**settings)


def test_the_recipe_is_rescaled_with_the_batch(data_dir):
    config = tiny_action_config(batch_size=48, reference_batch_size=24, steps=18_000)
    plan = make_plan(resolve(config), data_dir)
    assert plan.steps == 9_000
    assert [plan.schedule(3_999), plan.schedule(4_000)] == pytest.approx([0.064, 0.0064])
    assert plan.task.epsilon(500) == pytest.approx(1000 / np.e)


def test_validation_holds_out_recordings_and_keeps_the_best(train, data_dir, tmp_path, monkeypatch):
    seen, augment = set(), Augmenter.__call__
    monkeypatch.setattr(Augmenter, "__call__", lambda *a: seen.add(a[1].recording) or augment(*a))
    train(
        **{"validation.share": 0.5, "validation.every": 3, "optimizer.learning_rate": 0.1}, steps=8
    )
    data, run = Dataset(data_dir, "egtea"), tmp_path / "run"
    _, held = hold_out(data.clips("train_split1"), 0.5, 24)
    assert held and seen and not seen & {clip.recording for clip in held}
    assert not {clip.name for clip in held} & set(data.index.splits["test_split1"])
    lines = log_of(run, "validation.jsonl")
    assert [line["step"] for line in lines] == [3, 6, 8]
    best = max(lines, key=lambda line: line["f1"])["step"]
    assert checkpoints(run / "best") == [str(best)]
    assert egojax.load(run / "best").config.threshold is not None


def test_the_log_shows_waiting_for_input_and_a_trace_is_captured(train, tmp_path, monkeypatch):
    augment = Augmenter.__call__
    monkeypatch.setattr(Augmenter, "__call__", lambda *a: time.sleep(0.05) or augment(*a))
    train(steps=12, log_every=6, checkpoint_every=100, profile_steps=2)
    assert 0.5 < log_of(tmp_path / "run")[-1]["input_wait"] <= 1
    assert list(tmp_path.glob("run/tensorboard/plugins/profile/*/*.xplane.pb"))


def test_a_run_that_stopped_before_its_threshold_finishes(own_run, train, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("egojax.training.loop.choose_threshold", lambda *_: 1 / 0)
        train(steps=12)
    assert "12" in checkpoints(tmp_path / "run")
    assert (
        train(steps=12).config
        == egojax.load(tmp_path / "run").config
        == egojax.load(own_run).config
    )


def test_a_module_may_have_nested_settings_and_a_config_may_omit_defaults(train):
    own = run_file(OWN_MODEL)

    class WithOptions(own["Patches"]):
        options: dict

    egojax.register_architecture("options", WithOptions, own["FixationsOnly"])
    config = own_config(architecture="options", steps=1).to_dict()
    config["model"]["options"], config["validation"] = {"a": [1]}, {"share": 0.2}
    assert train(ConfigDict(config)).module.options == {"a": [1]}
