"""The calibration that Neon keeps beside its scene video."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from egojax.data.camera import Camera
from egojax.data.trackers.pupil import CAMERAS
from egojax.errors import UserError

_NEON = "Neon Scene Camera"
_LAYOUT = np.dtype([("header", "V7"), ("matrix", "<f8", (3, 3)), ("distortion", "<f8", 8)])


def read_camera(video: Path) -> Camera | None:
    """Returns the camera that recorded `video`, or None if no file describes it."""
    path = video.with_name("calibration.bin")
    if not (video.name.startswith(_NEON) and path.is_file()):
        return None
    for _, matrix, distortion in np.fromfile(path, _LAYOUT, 1):
        focal, centre = matrix.diagonal()[:2] / CAMERAS[_NEON], matrix[:2, 2] / CAMERAS[_NEON]
        if all(0.1 < value < 10 for value in (*focal, *centre)) and np.isfinite(distortion).all():
            return Camera(*(tuple(part.tolist()) for part in (focal, centre, distortion)))
    raise UserError(f"{path}: is cut short or damaged; copy it again, or remove it")
