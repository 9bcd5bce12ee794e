"""Telling from their names which videos are chapters of one take."""

from __future__ import annotations

import collections
import re

from egojax.data.raw.wearers import wearer_in_path

# Each pattern, with the take's name. What a user added before or after it stays in that name.
_CHAPTERS = {
    r"(?<![a-z0-9])G(?:[HXSLP]\d\d|OPR)(\d{4})(?!\d)": r"GoPro \1",
    r"(?<![a-z0-9])G[HX]([a-z]{2})\d{4}(?!\d)": r"GoPro loop \1",
    r"(DJI_\d{4})_\d{3}(?!\d)": r"\1",
    r"(.+?)[ _.-]+(?:part|pt|chapter)[ _.-]?\d+$": r"\1",
}


def takes_of(videos: list[str]) -> dict[str, str]:
    """Returns the name of the take for each video that is one of several chapters.

    A camera goes on in another folder when one is full. But two cameras count alike, so where a
    chapter's name occurs twice, only those in one folder belong together.
    """
    chapters = collections.defaultdict(list)
    for video in videos:
        folder, _, name = video.rpartition("/")
        for pattern, take in _CHAPTERS.items():
            if (renamed := re.subn(pattern, take, name, count=1, flags=re.IGNORECASE))[1]:
                chapters[renamed[0], wearer_in_path(video)].append((folder, name, video))
                break
    takes = collections.defaultdict(list)
    for (take, _), found in chapters.items():
        one_camera = len({name for _, name, _ in found}) == len(found)
        for folder, _, video in found:
            takes[f"{min(found)[0] if one_camera else folder}/{take}".lstrip("/")].append(video)
    return {video: take for take, parts in takes.items() if len(parts) > 1 for video in parts}
