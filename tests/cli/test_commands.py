import json
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import safetensors.numpy

import egojax
from egojax.cli import main
from egojax.data.raw import egtea
from tests.helpers import EGOJAX, TINY, TINY_ACTION, encode, flags, in_ci, noise, truncate


def run_command(capfd, *words):
    try:
        status = main([str(word) for word in words])
    except SystemExit as exit_:
        status = exit_.code
    return status, *capfd.readouterr()


def imports_of(statement):
    script = f"import sys\ntry: {statement}\nfinally: print(*sys.modules, file=sys.stderr)"
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    return set(result.stderr.split())


def test_help_imports_nothing_heavy():
    assert not {"jax", "numpy"} & imports_of(
        "from egojax.cli import main; main(['train', '--help'])"
    )


def test_the_training_step_needs_only_jax_flax_and_optax():
    modules = imports_of("import egojax.training.step, egojax.weights.fitting")
    assert not {"tensorflow_datasets", "grain", "av", "ml_collections", "jaxtyping"} & modules


@pytest.mark.parametrize(
    ("part", "settings"), [("glc", TINY), in_ci("gaze_attention", TINY_ACTION)]
)
def test_the_demo_in_short(capfd, tmp_path, part, settings):
    short = ("--only", part, "--clips", 10, *flags(settings))
    status, out, _ = run_command(capfd, "demo", "--out", tmp_path, *short)
    assert status == 0 and "generated video, not EGTEA" in out
    assert str(next(tmp_path.glob(f"{part}/predictions/*/overlay.mp4"))) in out


def test_an_export_is_the_runs_model_without_its_optimizer(capfd, run, model, tmp_path):
    assert run_command(capfd, "export", run, "--out", tmp_path / "out")[0] == 0
    assert egojax.load(tmp_path / "out").fingerprint == model.fingerprint
    assert not (tmp_path / "out/optimizer").exists()
    status, _, error = run_command(capfd, "export", run, "--out", tmp_path / "out")
    assert status == 1 and "already exists" in error


def test_flow_settings_without_flow_are_refused(capfd, raw, tmp_path):
    prepare = ("prepare", "egtea", raw, "--data-dir", tmp_path, "--flow-side", 32)
    status, _, error = run_command(capfd, *prepare)
    assert status == 1 and "also give --flow" in error


def test_eval_prints_json_and_shows_skipped_clips(capfd, run, raw_copy, tmp_path):
    lost = egtea.read_annotations(raw_copy).splits["test_split1"][0]
    egtea.clip_path(raw_copy, lost).unlink()
    data = ("--data-dir", tmp_path / "data")
    assert (
        "1 skipped" in run_command(capfd, "prepare", "egtea", raw_copy, *data, "--skip-broken")[1]
    )
    scores = json.loads(run_command(capfd, "eval", run, *data, "--json")[1])
    assert (scores["clips"], list(scores["skipped"])) == (2, [lost])
    for row in (scores, scores["centre_prior"]):
        assert 0 <= row["paper"]["f1"] <= 1 and 0 <= row["full"]["f1"] <= 1
    assert lost in run_command(capfd, "eval", run, *data)[1]


def test_one_bad_video_does_not_cost_the_others(capfd, run, tmp_path):
    bad, good = tmp_path / "bad.mp4", encode(tmp_path / "good.mp4", noise(5))
    command = ("predict", run, bad, good, "--out", tmp_path / "out", "--no-overlay")
    assert run_command(capfd, *command)[0] == 1
    assert sorted(path.name for path in tmp_path.glob("out/*/*")) == ["gaze.csv", "prediction.json"]
    assert "already finished" in run_command(capfd, *command)[1]


def test_gaze_for_a_clip_is_its_part_of_the_recording(capfd, raw):
    clip = egtea.read_annotations(raw).splits["test_split1"][1]
    file, first = egtea.gaze_path(raw, egtea.recording_of(clip)), egtea.first_gaze_frame(clip)
    whole = run_command(capfd, "gaze", file)[1].splitlines()
    part = run_command(capfd, "gaze", file, "--video", egtea.clip_path(raw, clip))[1].splitlines()
    assert whole[0] == part[0] == "frame,x,y,type"
    assert part[1] == "0," + whole[1 + first].split(",", 1)[1]
    assert len(part) - 1 == int(clip[-6:]) - first - 1


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("predict {run} {tmp}/cut.mp4 --out {tmp}/out", "cut.mp4"),
        ("predict {run} {tmp}/empty --out {tmp}/out", "empty"),
        ("predict {tmp} {tmp}/whole.mp4 --out {tmp}/out", "not a model"),
        ("predict {run} {tmp}/whole.mp4 --out {tmp}/empty", "empty"),
        (
            "prepare egtea {tmp} --data-dir {tmp}/out",
            "cropped_clips/, action_annotation/, gaze_data/",
        ),
        ("train demo --data-dir {tmp} --workdir {tmp}/out", "no prepared dataset"),
        ("train dmeo --data-dir {tmp} --workdir {tmp}/out", "glc_egtea"),
        ("train demo --data-dir {tmp} --workdir {tmp}/out --config.sede=1", "'seed'"),
        ("train demo --data-dir {tmp} --workdir {tmp}/out --seed=1", "--seed"),
        ("eval {run} --data-dir {tmp}", "no prepared dataset"),
        ("import demo {tmp}/other.safetensors --out {tmp}/out", "another model"),
        ("import demo {tmp}/empty --out {tmp}/out", "empty"),
        ("import demo {tmp}/cut.mp4 --out {tmp}/out", "cut.mp4"),
        ("gaze {tmp}/empty", "empty"),
        ("gaze {tmp}/whole.mp4", "whole.mp4"),
        ("synth {tmp}", "already exists"),
    ],
)
def test_a_mistake_gets_one_line(capfd, run, tmp_path, command, named):
    (tmp_path / "empty").touch()
    encode(tmp_path / "whole.mp4", noise(3))
    truncate(encode(tmp_path / "cut.mp4", noise(20), movflags="+faststart"))
    safetensors.numpy.save_file({"fc.weight": np.zeros(3)}, tmp_path / "other.safetensors")
    status, out, error = run_command(capfd, *command.format(run=run, tmp=tmp_path).split())
    assert status and not out
    assert error.count("\n") == 1 and named in error
    assert not (tmp_path / "out").exists()


def test_a_damaged_checkpoint_gets_one_line(run, tmp_path):
    copy = shutil.copytree(run / "checkpoints/6", tmp_path / "model")
    truncate(max(copy.glob("variables/**/d/*"), key=lambda path: path.stat().st_size))
    result = subprocess.run([EGOJAX, "eval", copy, "--data-dir=x"], capture_output=True, text=True)
    assert result.stderr.count("\n") == 1 and "damaged" in result.stderr


def test_an_interrupt_that_python_discards_still_ends_the_command(capfd, monkeypatch):
    class Interrupted:
        def __del__(self):
            raise KeyboardInterrupt

    def work(args):
        Interrupted()
        for _ in range(1000):
            time.sleep(0.01)

    monkeypatch.setattr("egojax.cli.gaze.run", work)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    assert run_command(capfd, "gaze", "any")[0] == 130
