"""`predict` and `train`, once loaded and compiled, beside their calls to the device alone."""

from __future__ import annotations

import contextlib
import functools
import itertools
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import torch

import egojax
from benchmarks import models
from benchmarks.batches import make_batch
from benchmarks.flow import grey_pairs
from benchmarks.inputs import Inputs, full_size_model
from benchmarks.timing import Row, Times, Work, alternate, seconds
from egojax.data.flow import Flow
from egojax.data.frames import FrameSize
from egojax.predicting.folder import write_prediction
from egojax.system.devices import clips_per_device
from egojax.training.logs import METRICS_FILE, read_lines
from egojax.weights.checkpoints import CheckpointWriter


def predict_row(name: str, inputs: Inputs, overlay: bool) -> Row:
    model, size = (
        full_size_model(f"{name}_egtea", inputs.dtype),
        FrameSize(1280, 960) if inputs.large else None,
    )
    preprocessing, per_call = model.config.preprocessing, clips_per_device()
    length = 3 * per_call * round(preprocessing.frames * preprocessing.interval)
    video, numbers = inputs.video(length, size), itertools.count()
    predict, batch = model.task.jit(model.task.predict), make_batch(model.config, per_call)
    pairs = grey_pairs(video) if preprocessing.flow_side else []
    stream, windows = model.stream(video), []
    stream.on_features = lambda times, _: windows.append(times)
    list(stream)

    def ours() -> None:
        folder = inputs.folder / f"{name}-{overlay}-{next(numbers)}"
        write_prediction(model, video, folder, {"overlay"} if overlay else set())

    stages: list[Work] = [
        lambda: Flow().estimate(pairs),
        lambda: [predict(model.variables, batch) for _ in windows[::per_call]],
    ]
    if models.DEVICE != "cpu":  # There, stages could overlap.
        stages = [max(stages, key=lambda stage: min(seconds(stage), seconds(stage)))]
    size, calls = size or inputs.frame_size, lambda: [stage() for stage in stages]
    return Row(f"{length} s of {size.width} x {size.height}", ours, {"its calls": calls})


def joint_row(inputs: Inputs) -> Row:
    """From a video to gaze and actions, beside the two papers' models in turn."""
    joint, *both = (
        full_size_model(f"{name}_egtea", inputs.dtype) for name in ("joint", *models.SUBJECTS)
    )
    video, size = inputs.video(3), inputs.frame_size
    return Row(
        f"3 s of {size.width} x {size.height}",
        lambda: joint.predict(video),
        {"both papers": lambda: [model.predict(video) for model in both]},
    )


def train_times(name: str, inputs: Inputs, clips: int, rounds: int) -> Times:
    """Seconds a step. They cannot take turns, since each start of `train` costs many steps."""
    # An accelerator needs more steps than its loaders can read ahead.
    line, clips_in_all = 2 if models.DEVICE == "cpu" else 40, clips * jax.device_count()
    settings = {
        "data.dataset": "recordings",
        "data.split": "train_actions",
        "dtype": inputs.dtype,
        "batch_size": clips_in_all,
        "steps": line * (rounds + 1),
        "log_every": line,
    }
    config = egojax.load_config(f"{name}_egtea", settings)
    with tempfile.TemporaryDirectory() as run:
        spec = egojax.train(config, data_dir=inputs.data_dir, workdir=run).config
        rates = [line["clips_per_second"] for line in read_lines(Path(run, METRICS_FILE))[1:]]
    step, _ = models.ours(models.SUBJECTS[name], spec, True, make_batch(spec, clips), inputs.dtype)
    return {"egojax": np.divide(clips_in_all, rates).tolist()} | alternate(
        {"its step": step}, rounds
    )


def checkpoint_times(name: str, inputs: Inputs, rounds: int) -> Times:
    """How long training stands still to save its weights and two moments."""
    model = full_size_model(f"{name}_egtea", inputs.dtype)
    trees = {"variables": model.variables, "optimizer": [model.variables["params"]] * 2}
    tensors = [torch.tensor(np.asarray(x), device=models.DEVICE) for x in jax.tree.leaves(trees)]
    times: Times = {"egojax": [], "torch.save": []}
    with (
        tempfile.TemporaryDirectory() as run,
        contextlib.closing(CheckpointWriter(Path(run), 1)) as writer,
    ):

        def save(step: int, trees: dict) -> None:
            writer.save(step, model.config, **jax.tree.map(np.array, trees))  # As `train` copies.

        for step in range(rounds):
            trees = jax.block_until_ready(
                jax.tree.map(jnp.copy, trees)
            )  # With no copy on the host.
            times["egojax"].append(seconds(functools.partial(save, step, trees)))
            writer.wait()
            times["torch.save"].append(seconds(lambda: torch.save(tensors, Path(run, "torch"))))
    return times
