"""Holding out footage: whole recordings, or a stretch of time with a gap on each side."""

from __future__ import annotations

import collections
import dataclasses
import math

from egojax.data.index import Clip
from egojax.system.files import digest

GAP_SECONDS = 1.0


def gap_frames(frames: int, fps: float) -> int:
    """Returns a second's frames, or a tenth of footage that is shorter than ten seconds."""
    return min(round(GAP_SECONDS * fps), math.ceil(frames / 10))


def split_in_time(
    clips: list[Clip], start: int, stop: int, gap: int
) -> tuple[list[Clip], list[Clip]]:
    """Cuts clips at two rows of the frame table.

    Returns:
        What lies over `gap` frames outside `start` to `stop`, and what lies inside. An action is
        never on both sides: it keeps its longest piece.
    """
    outside: list[Clip] = []
    inside: list[Clip] = []
    spans = (0, start - gap, outside), (start, stop, inside), (stop + gap, 2**62, outside)
    for clip in clips:
        pieces = [
            (dataclasses.replace(clip, first=first, length=end - first), side)
            for low, high, side in spans
            if (first := max(clip.first, low)) < (end := min(clip.first + clip.length, high))
        ]
        if clip.labels:
            pieces = sorted(pieces, key=lambda piece: piece[0].length)[-1:]
        for piece, side in pieces:
            side.append(piece)
    return outside, inside


def hold_out(clips: list[Clip], share: float, fps: float) -> tuple[list[Clip], list[Clip]]:
    """Sets aside about `share` of the clips, whatever a run's seed.

    It takes whole recordings if some come within a quarter of that share. Otherwise it takes the
    end of every recording, after a gap.

    Returns:
        The clips to train on, and those that are held out.
    """
    by_recording = collections.defaultdict(list)
    for clip in clips:
        by_recording[clip.recording].append(clip)
    wanted, count, held = share * len(clips), 0, set()
    for name in sorted(by_recording, key=digest):
        size = len(by_recording[name])
        if abs(count + size - wanted) < abs(count - wanted) and count + size <= 1.25 * wanted:
            count += size
            held.add(name)
    if count >= 0.75 * wanted:
        return (
            [clip for clip in clips if clip.recording not in held],
            [clip for clip in clips if clip.recording in held],
        )
    parts = [_last_share(each, share, fps) for each in by_recording.values()]
    return [c for kept, _ in parts for c in kept], [c for _, last in parts for c in last]


def _last_share(clips: list[Clip], share: float, fps: float) -> tuple[list[Clip], list[Clip]]:
    frames = sum(clip.length for clip in clips)
    left = max(round(share * frames), 1)
    for clip in sorted(clips, key=lambda clip: -clip.first):
        if (left := left - clip.length) <= 0:
            break
    return split_in_time(clips, clip.first - left, 2**62, gap_frames(frames, fps))
