"""Training batches and weights of noise."""

from __future__ import annotations

import jax
import numpy as np

from egojax.tasks.build import build
from egojax.tasks.spec import ModelSpec
from egojax.tasks.task import Variables


def random_variables(spec: ModelSpec) -> Variables:
    return build(spec).init(jax.random.key(0))


def make_batch(spec: ModelSpec, clips: int) -> dict[str, np.ndarray]:
    rng, preprocessing = np.random.default_rng(0), spec.preprocessing
    frames, *plane, _ = preprocessing.clip_shape
    batch: dict[str, np.ndarray] = {
        "rgb": rng.integers(256, size=(clips, frames, *plane, 3), dtype=np.uint8),
        "gaze": rng.random((clips, frames, 2), np.float32),
        "tracked": np.ones((clips, frames), bool),
        "fixating": np.ones((clips, frames), bool),
        "action": np.zeros(clips, np.int32),
    }
    if preprocessing.flow_side:
        batch["flow"] = rng.integers(256, size=(clips, frames, *plane, 2), dtype=np.uint8)
        batch["flow_scale"] = np.full((clips, frames, 2), 20 / 127.5, np.float32)
    return batch
