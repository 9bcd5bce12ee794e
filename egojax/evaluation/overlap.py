"""Whether a model has been trained on clips that it is about to be scored on."""

from __future__ import annotations

import fnmatch

from egojax.data.index import Index
from egojax.tasks.spec import ModelSpec, TrainingData


def describe_overlap(spec: ModelSpec, index: Index, split: str) -> str | None:
    for seen in spec.trained_on:
        if shared := _shared_clips(seen, index, split):
            clips = f"{len(shared)} of the {len(index.splits[split])} clips of {split}"
            if seen.origin == index.origin:
                return f"was trained on {seen.split}, which holds {clips}"
            return f"was trained on {seen.dataset}'s {seen.split}, whose recordings hold {clips}"
    return None


def _shared_clips(seen: TrainingData, index: Index, split: str) -> set[str]:
    """Within a dataset, by clip: EGTEA's splits share their recordings by design.

    Between datasets, by recording: EGTEA holds those of GTEA Gaze+, cut at other places. So too
    in a user's recordings, whose segments are cut from the same videos as their other clips.
    """
    listed = set(index.splits[split])
    if seen.origin == index.origin and index.name != "recordings":
        return listed.intersection(index.splits.get(seen.split, ()))
    recordings = {
        recording
        for recording, names in index.footage.items()
        if any(fnmatch.filter(names, pattern) for pattern in seen.footage)
    }
    return listed & {clip.name for clip in index.clips if clip.recording in recordings}
