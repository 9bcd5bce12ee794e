"""Holding out whole wearers or recordings, or a stretch of time with a gap on each side."""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Collection, Iterable

from scipy.cluster.hierarchy import DisjointSet

from egojax.data.index import Clip, Index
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


def joined(names: Iterable[str], links: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Returns for each name the least of those that links join it to, directly or not."""
    sets = DisjointSet(names)
    for one, other in links:
        if one in sets and other in sets:
            sets.merge(one, other)
    least = {name: first for names in sets.subsets() for first in [min(names)] for name in names}
    return {name: least[name] for name in sets}


def hold_out(
    clips: list[Clip],
    share: float,
    fps: float,
    index: Index | None = None,
    seen: Collection[str] = (),
) -> tuple[list[Clip], list[Clip]]:
    """Sets aside about `share` of the clips, whatever a run's seed.

    It takes whole wearers if some have from half that share to half of the clips. Otherwise it
    takes whole recordings if some come within a quarter of the share, or else the end of every
    recording, after a gap. Recordings that the index knows to share footage stay together.

    Args:
        seen: Recordings that the first weights were trained on. None of them is held out.

    Returns:
        The clips to train on, and those that are held out.
    """
    if not share:
        return clips, []
    by_recording = collections.defaultdict(list)
    for clip in clips:
        by_recording[clip.recording].append(clip)
    wearers, copies = (index.wearers, index.copies) if index else ({}, [])
    first: dict[str, str] = {}
    worn = [
        (name, first.setdefault(wearers[name], name)) for name in by_recording if name in wearers
    ]
    by_wearer, by_copy = (joined(by_recording, links) for links in ([*worn, *copies], copies))
    # Keeping wearers apart is worth a rougher share.
    choices = [(by_wearer, 0.5 * share, max(1.25 * share, 0.5))] if worn else []
    for groups, least, most in (*choices, (by_copy, 0.75 * share, 1.25 * share)):
        held = _groups_near(clips, groups, share, {groups[name] for name in seen})
        part = [clip for clip in clips if groups[clip.recording] in held]
        if least <= len(part) / len(clips) <= most:
            return [clip for clip in clips if groups[clip.recording] not in held], part
    # A take's end could be anywhere in a trimmed copy, so only its longest copy is used.
    takes = {
        by_copy[name]: each for name, each in sorted(by_recording.items(), key=lambda x: len(x[1]))
    }
    known = {by_copy[name] for name in seen}
    parts = [
        (each, []) if take in known else _last_share(each, share, fps)
        for take, each in sorted(takes.items())
    ]
    return [c for kept, _ in parts for c in kept], [c for _, last in parts for c in last]


def _groups_near(
    clips: list[Clip], groups: dict[str, str], share: float, seen: set[str]
) -> set[str]:
    """Returns the groups that come near the share, or else the smallest."""
    sizes = collections.Counter(groups[clip.recording] for clip in clips)
    wanted, count, held = share * len(clips), 0, set()
    free = sorted(sizes.keys() - seen, key=digest)
    for name in free:
        size = sizes[name]
        if abs(count + size - wanted) < abs(count - wanted) and count + size <= 1.25 * wanted:
            count += size
            held.add(name)
    return held or set(sorted(free, key=sizes.__getitem__)[:1])


def _last_share(clips: list[Clip], share: float, fps: float) -> tuple[list[Clip], list[Clip]]:
    frames = sum(clip.length for clip in clips)
    left = max(round(share * frames), 1)
    for clip in sorted(clips, key=lambda clip: -clip.first):
        if (left := left - clip.length) <= 0:
            break
    return split_in_time(clips, clip.first - left, 2**62, gap_frames(frames, fps))
