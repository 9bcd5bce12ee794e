"""TV-L1 beside OpenCV's, on pairs of frames at 256 x 340."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np

from benchmarks.timing import Row, peak_bytes
from egojax import ops
from egojax.processes import usable_cores


def flow_row(video: Path | None, count: int = 8) -> Row:
    """Both sides get one thread a core, each working on its own pairs, as `prepare` does."""
    import cv2

    from egojax.data.flow import Flow, pairs_per_call
    from egojax.data.synthetic.painting import paint
    from egojax.data.synthetic.scene import Scene
    from egojax.data.video import FrameSize, Video

    size = FrameSize(640, 480)
    frames = paint(Scene.draw(0, 0), size, np.random.default_rng(0))
    frames = (frame.rgb(size) for frame in Video(video)) if video else frames
    greys = np.stack([Flow().grey(image, size) for image in frames])
    count = max(count, pairs_per_call())
    pairs = np.stack([greys[i : i + 2] for i in np.linspace(0, len(greys) - 2, count, dtype=int)])
    batches, pool = (
        pairs.reshape(-1, pairs_per_call(), *pairs.shape[1:]),
        ThreadPoolExecutor(usable_cores()),
    )

    def opencv(pair: np.ndarray) -> np.ndarray:
        return cv2.optflow.DualTVL1OpticalFlow_create().calc(*pair, None)  # type: ignore[attr-defined]

    return Row(
        count,
        lambda: list(pool.map(lambda batch: np.asarray(ops.tv_l1(batch)), batches)),
        {"opencv": lambda: list(pool.map(opencv, pairs))},
        lambda: peak_bytes(jax.jit(ops.tv_l1), batches[0]),
    )
