"""GLC's F1, AUC and angular error, accumulated as sums over frames."""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.ndimage import gaussian_filter1d

from egojax.tasks.heatmaps import CELLS, RADIUS, SIGMA, target_profile

if TYPE_CHECKING:
    from jaxtyping import Array, Float

# In thousandths: GLC's, those of CSTS for anticipation, and higher ones too for broad maps.
_SEARCHED = {"glc": range(0, 21, 2), "csts": range(10, 71, 2)}
_SEARCHED_IN_FULL = *range(0, 20, 2), *range(20, 100, 10), *range(100, 1000, 20)
# Those that only CSTS has come last, so that earlier versions' sums keep their places.
_THOUSANDTHS = [*_SEARCHED_IN_FULL, *sorted({*_SEARCHED["csts"]} - {*_SEARCHED_IN_FULL})]
THRESHOLDS = tuple(i / 1000 for i in _THOUSANDTHS)
_FOCAL = 0.5 / math.tan(math.radians(30))  # The paper takes the crop to be 60 degrees wide.
_POSITIVE = 0.001
_CHUNK = 64
# Row i is a 1 in cell i after the blur. The blur is separable, so two rows give the 2-D result.
_BLURRED = gaussian_filter1d(np.eye(CELLS), SIGMA).astype(np.float32)


@dataclasses.dataclass(frozen=True)
class Geometry:
    """Where a heatmap lies in the picture, in the map's own 0..1 coordinates.

    Attributes:
        low: The picture's top-left corner (x, y), where targets are cut.
        high: Its bottom-right corner.
    """

    low: tuple[float, float] = (0.0, 0.0)
    high: tuple[float, float] = (1.0, 1.0)


def _score_frame(
    heatmap: Float[Array, "64 64"], gaze: Float[Array, "2"], geometry: Float[Array, "2 2"]
) -> Float[Array, "sums"]:
    """1, AUC and the angle, then recall and then precision at each threshold."""
    low, high = geometry
    scaled = (heatmap - heatmap.min()) / (heatmap.max() - heatmap.min() + 1e-6)

    # The target's own 19 x 19 patch, which may lie partly or wholly outside the map.
    reach = jnp.arange(-RADIUS, RADIUS + 1)
    cells = jnp.round(gaze * CELLS).astype(int)[:, None] + reach
    in_picture = (cells >= low[:, None] * CELLS) & (cells < high[:, None] * CELLS)
    across, down = target_profile(reach) * in_picture
    positive = jnp.outer(down / down.sum(), across / across.sum()) > _POSITIVE
    under = scaled.at[cells[1][:, None], cells[0]].get(
        mode="fill", fill_value=0, wrap_negative_indices=False
    )
    thresholds = jnp.array(THRESHOLDS)[:, None, None]
    hits = ((under > thresholds) & positive).sum((1, 2))

    index = jnp.arange(CELLS)
    moments = jnp.stack([(scaled * index).sum(), (scaled * index[:, None]).sum()])
    mass_centre = jnp.where(scaled.sum() > 0, moments / scaled.sum(), CELLS / 2)
    ray, true_ray = (jnp.append((p - 0.5) / _FOCAL, 1) for p in (mass_centre / CELLS, gaze))
    angle = jnp.arctan2(jnp.linalg.norm(jnp.cross(ray, true_ray)), (ray * true_ray).sum())

    across, down = jnp.asarray(_BLURRED)[mass_centre.astype(int)]
    blurred = jnp.outer(down, across)
    x, y = jnp.round(gaze * (CELLS - 1)).astype(int)
    at_gaze = blurred.at[y, x].get(mode="fill", fill_value=0, wrap_negative_indices=False)
    precision = hits / jnp.maximum((scaled > thresholds).sum((1, 2)), 1)
    auc = (blurred <= at_gaze).mean()
    return jnp.hstack([1, auc, jnp.degrees(angle), hits / positive.sum(), precision])


_score_frames = jax.jit(jax.vmap(_score_frame))


def gaze_result(
    sums: Float[np.ndarray, "sums"], threshold: float | None = None, paper: str = ""
) -> dict[str, Any]:
    """Returns means over frames, with F1 at `threshold`, or else at the best one.

    Args:
        paper: `glc` or `csts`, to search only that paper's thresholds and give GLC's angular error.
    """
    frames, auc, angular_error = sums[:3]
    recall, precision = sums[3:].reshape(2, -1) / frames
    f1 = 2 * recall * precision / np.maximum(recall + precision, 1e-12)
    searched = np.isin(_THOUSANDTHS, _SEARCHED[paper] if paper else _SEARCHED_IN_FULL)
    best = int(np.where(searched, f1, -1).argmax())
    at = best if threshold is None else THRESHOLDS.index(threshold)
    return {
        "f1": float(f1[at]),
        "recall": float(recall[at]),
        "precision": float(precision[at]),
        "threshold": THRESHOLDS[at],
        "auc": float(auc / frames),
        "angular_error": float(angular_error / frames) if paper else None,
        "frames": round(frames),
    }


def paper_for(horizon: float) -> str:
    """Returns the paper whose protocol applies."""
    return "csts" if horizon else "glc"


class GazeScores:
    """Takes one scored frame at a time, and holds at most a small chunk of them.

    It keeps sums for each clip, which hosts can exchange and a bootstrap can draw from.
    """

    def __init__(self, by_clip: dict[str, list[float]] | None = None) -> None:
        self._waiting: list[tuple[Any, ...]] = []
        self._sums = {clip: np.array(sums) for clip, sums in (by_clip or {}).items()}

    def add(
        self,
        heatmap: Float[np.ndarray, "64 64"],
        gaze: Float[np.ndarray, "2"],
        geometry: Geometry = Geometry(),
        clip: str = "",
    ) -> None:
        self._waiting.append((clip, heatmap, gaze, (geometry.low, geometry.high)))
        if len(self._waiting) == _CHUNK:
            self._score_waiting()

    def _score_waiting(self) -> None:
        waiting, self._waiting = self._waiting, []
        if not waiting:
            return
        padded = waiting + waiting[-1:] * (_CHUNK - len(waiting))  # One shape, one compilation.
        clips, *parts = zip(*padded, strict=True)
        rows = np.asarray(_score_frames(*(np.array(part, np.float32) for part in parts)), float)
        for clip, row in zip(clips[: len(waiting)], rows, strict=False):
            self._sums[clip] = self._sums.get(clip, 0) + row

    def by_clip(self) -> dict[str, list[float]]:
        self._score_waiting()
        return {clip: sums.tolist() for clip, sums in self._sums.items()}

    def result(self, threshold: float | None = None, paper: str = "") -> dict[str, Any]:
        if not (sums := self.by_clip()):
            raise ValueError("no frame was scored")
        return gaze_result(np.sum(list(sums.values()), 0), threshold, paper)
