"""Recordings in which the wearer looks at a red dot, and small models for them."""

import dataclasses

import jax
import numpy as np

import egojax
from egojax.tasks.build import build
from egojax.training.recipe import model_spec
from tests.helpers import encode

SIDE, FPS = 84, 25
TINY_LIVE = {"input.size": 84, "batch_size": 4, "epochs": 8, "optimizer.learning_rate": 0.1}


def dot_at(seconds, phase=0.0):
    turns = np.stack([1.3 * seconds + phase, 2.1 * seconds + 2 * phase], -1)
    return 0.5 + 0.33 * np.sin(turns)


def write_recording(path, seconds=10, phase=0.0):
    """Writes the video, and beside it the gaze as a plain table."""
    path.parent.mkdir(parents=True, exist_ok=True)
    times = np.arange(round(seconds * FPS)) / FPS
    grid = (np.stack(np.meshgrid(np.arange(SIDE), np.arange(SIDE)), -1) + 0.5) / SIDE
    images = np.full((len(times), SIDE, SIDE, 3), 90, np.uint8)
    for shift, colour in ((2, (0, 255, 0)), (4, (0, 0, 255)), (0, (255, 0, 0))):
        for image, dot in zip(images, dot_at(times, phase + shift), strict=True):
            image[np.linalg.norm(grid - dot, axis=-1) < 0.1] = colour
    encode(path, images)
    table = np.column_stack([times, dot_at(times, phase) * SIDE])
    np.savetxt(path.with_suffix(".csv"), table, "%.3f", ",", header="time,x px,y px", comments="")
    return path


def write_flashes(path, seconds, seed=0):
    """The wearer keeps looking where a dot was: it shows for 0.2 s of every 0.52 s."""
    path.parent.mkdir(parents=True, exist_ok=True)
    frames = np.arange(round(seconds * FPS))
    places = np.random.default_rng(seed).uniform(0.15, 0.85, (len(frames), 2))[frames // 13]
    grid = (np.stack(np.meshgrid(np.arange(SIDE), np.arange(SIDE)), -1) + 0.5) / SIDE
    images = np.full((len(frames), SIDE, SIDE, 3), 90, np.uint8)
    for frame in frames[frames % 13 < 5]:
        images[frame][np.linalg.norm(grid - places[frame], axis=-1) < 0.1] = (255, 0, 0)
    encode(path, images)
    table = np.column_stack([frames / FPS, places * SIDE])
    np.savetxt(path.with_suffix(".csv"), table, "%.3f", ",", header="time,x px,y px", comments="")
    return path


def random_causal_model(**overrides):
    """Two blocks that attend to two earlier steps, 4 frames of 24 apart. No weight is zero."""
    sizes = {"encoder.depth": 1, "encoder.width": 12, "gaze_head.width": 12}
    sizes |= {"gaze_head.blocks": 2, "gaze_head.past": 2, "gaze_head.look_ahead": 2}
    settings = {f"model.{name}": value for name, value in sizes.items()}
    settings |= {"model.encoder.pretrained_size": 42, "input.size": 42, "input.frame_stride": 4}
    spec = model_spec(egojax.load_config("live_gaze_egtea", settings | overrides))
    rng = np.random.default_rng(0)
    variables = jax.tree.map(
        lambda leaf: rng.normal(0, 0.6, leaf.shape).astype("f"), build(spec).variable_shapes()
    )
    variables["params"]["gaze_head"]["blocks_kernel"] *= 8
    variables["centre_prior"] = jax.tree.map(lambda x: x * 0 + 0.5, variables["centre_prior"])
    return egojax.Model(dataclasses.replace(spec, threshold=0.5), variables)
