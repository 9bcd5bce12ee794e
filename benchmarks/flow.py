"""TV-L1 beside OpenCV's. Both get one thread a core, each working on its own pairs.

Our time includes storing the fields as JPEG.
"""

from __future__ import annotations

import itertools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import jax
import numpy as np

from benchmarks.inputs import Inputs
from benchmarks.timing import Row, peak_bytes
from egojax import ops
from egojax.data.flow import Flow, pairs_per_call
from egojax.data.video import Video
from egojax.system.processes import usable_cores

if TYPE_CHECKING:
    from egojax.data.flow import Grey


def grey_pairs(path: Path, side: int = 256) -> list[tuple[Grey, Grey]]:
    video = Video(path)
    return list(itertools.pairwise(Flow(side).grey(frame.rgb(), video.size) for frame in video))


def flow_row(inputs: Inputs) -> Row:
    pairs = grey_pairs(inputs.video(4), 256 if inputs.large else 120)
    pairs = [pairs[i] for i in np.linspace(0, len(pairs) - 1, max(8, pairs_per_call()), dtype=int)]
    pool, (height, width) = ThreadPoolExecutor(usable_cores()), pairs[0][0].shape

    def opencv(pair: tuple[Grey, Grey]) -> np.ndarray:
        return cv2.optflow.DualTVL1OpticalFlow_create().calc(*pair, None)  # type: ignore[attr-defined]

    return Row(
        f"{len(pairs)} pairs of {width} x {height}",
        lambda: Flow().estimate(pairs),
        {"opencv": lambda: list(pool.map(opencv, pairs))},
        lambda: peak_bytes(jax.jit(ops.tv_l1), np.array(pairs[: pairs_per_call()])),
    )
