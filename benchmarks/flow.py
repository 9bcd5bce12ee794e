"""TV-L1 beside OpenCV's. Both get one thread a core, each working on its own pairs."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import jax
import numpy as np

from benchmarks.inputs import Inputs
from benchmarks.timing import Row, Work, peak_bytes
from egojax import ops
from egojax.data.flow import Flow, pairs_per_call
from egojax.data.video import Video
from egojax.processes import usable_cores

if TYPE_CHECKING:
    from jaxtyping import UInt8

    Pairs = UInt8[np.ndarray, "pairs 2 height width"]


def grey_pairs(path: Path, side: int = 256) -> Pairs:
    video = Video(path)
    greys = np.stack([Flow(side).grey(frame.rgb(), video.size) for frame in video])
    return np.stack([greys[:-1], greys[1:]], 1)


def estimating(pairs: Pairs) -> Work:
    size, pool = pairs_per_call(), ThreadPoolExecutor(usable_cores())
    batches = np.resize(pairs, (-(-len(pairs) // size), size, *pairs.shape[1:]))
    return lambda: list(pool.map(lambda batch: np.asarray(ops.tv_l1(batch)), batches))


def flow_row(inputs: Inputs) -> Row:
    pairs = grey_pairs(inputs.video(4), 256 if inputs.large else 120)
    pairs = pairs[np.linspace(0, len(pairs) - 1, max(8, pairs_per_call()), dtype=int)]
    pool = ThreadPoolExecutor(usable_cores())

    def opencv(pair: np.ndarray) -> np.ndarray:
        return cv2.optflow.DualTVL1OpticalFlow_create().calc(*pair, None)  # type: ignore[attr-defined]

    return Row(
        f"{len(pairs)} pairs of {pairs.shape[3]} x {pairs.shape[2]}",
        estimating(pairs),
        {"opencv": lambda: list(pool.map(opencv, pairs))},
        lambda: peak_bytes(jax.jit(ops.tv_l1), pairs[: pairs_per_call()]),
    )
