"""Recordings in which the wearer follows a red dot, among dots of other colours."""

import numpy as np

from tests.helpers import encode

SIDE, FPS = 84, 25
TINY_LIVE = {"input.size": 84, "batch_size": 8, "epochs": 16, "optimizer.learning_rate": 0.1}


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
