"""Scoring gaze under both protocols in one pass, each beside the centre prior.

`paper` is comparable with published figures. `full` measures what `predict` gives a user.
"""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from egojax.data.camera import Camera
from egojax.data.dataset import Dataset
from egojax.data.examples import Example
from egojax.data.index import Clip
from egojax.data.views import fixed_view
from egojax.errors import UserError
from egojax.evaluation.centre_prior import fit_centre_prior
from egojax.evaluation.distances import compared
from egojax.evaluation.gaze_metrics import GazeScores
from egojax.evaluation.passes import Scoring, Windows
from egojax.evaluation.protocols import FullProtocol
from egojax.inference.windows import Window, heatmap_per_frame
from egojax.models.contract import Outputs
from egojax.system import hosts
from egojax.tasks.spec import Preprocessing
from egojax.tasks.task import Task

if TYPE_CHECKING:
    from jaxtyping import Float

    Heatmaps = Iterator[tuple[Window, Float[np.ndarray, "time 64 64"]]]

_THRESHOLD_CLIPS = 256
# For each predictor, each clip's `paper` sums, `full` sums and `errors`.
ByClip = dict[str, dict[str, dict[str, Any]]]


def score_gaze(scoring: Scoring) -> dict[str, Any]:
    """Returns the scores of the model and of the prior, for all clips and for each recording."""
    data, spec = scoring.data, scoring.model.config
    training = data.training_clips_for(scoring.split)
    prior, prior_threshold = fit_centre_prior(scored_gaze(data, training, spec.preprocessing))
    threshold = spec.threshold
    if threshold is None:
        threshold = choose_threshold(dataclasses.replace(scoring, clips=training), _THRESHOLD_CLIPS)
    by_clip = _score_frames(scoring, prior)
    if not by_clip["model"]["full"]:
        raise UserError(
            f"{data.folder}: {scoring.split} has no gaze to score; check its gaze files"
        )
    ours, theirs = (errors_by_recording(scoring.clips, by_clip[who]["errors"]) for who in by_clip)
    distances = compared(ours, theirs)

    def protocols(who: str, at: float | None, distances: dict[str, Any]) -> dict[str, Any]:
        sums = by_clip[who]
        paper = GazeScores(sums["paper"]).result(paper=True) if sums["paper"] else None
        if paper and data.index.videos:  # The paper's 60 degrees are no camera of the user's.
            paper["angular_error"] = None
        return {"full": GazeScores(sums["full"]).result(at) | distances, "paper": paper}

    baseline = protocols("centre_prior", prior_threshold, distances.pop("centre_prior"))
    return protocols("model", threshold, distances) | {
        "centre_prior": baseline,
        "by_recording": {name: compared({name: each}, theirs) for name, each in ours.items()},
        "by_clip": by_clip,
    }


def validate_gaze(scoring: Scoring) -> dict[str, float]:
    """Returns the distances, and F1 at the threshold that is best for these clips."""
    by_clip = _score_frames(scoring)["model"]
    if not by_clip["full"]:
        return {}
    overlap, distances = GazeScores(by_clip["full"]).result(), []
    for rows in by_clip["errors"].values():
        distances += [distance for _, distance, _ in rows]
    return {
        **{name: overlap[name] for name in ("f1", "threshold")},
        "median_distance": float(np.median(distances)),
        "mean_distance": float(np.mean(distances)),
    }


def choose_threshold(scoring: Scoring, most_clips: int) -> float | None:
    """Returns the best threshold for an even sample of the clips; None if they have no gaze."""
    sample = scoring.clips[:: -(-len(scoring.clips) // most_clips)]
    chosen = dataclasses.replace(scoring, clips=sample, label="choosing a threshold")
    return validate_gaze(chosen).get("threshold")


def scored_gaze(
    data: Dataset, clips: list[Clip], preprocessing: Preprocessing
) -> Float[np.ndarray, "frames 2"]:
    """Returns the gaze of the frames that are scored, in the coordinates of the model's view."""
    points = []
    for clip in clips:
        track = data.gaze(clip)
        chosen = track.position[track.scored & track.in_frame]
        points.append(fixed_view(clip.size, preprocessing).from_frame(chosen))
    if not sum(map(len, points)):
        raise UserError(
            f"{data.folder}: {clips[0].name} and the clips beside it have no gaze to score; "
            "check their gaze files"
        )
    return np.concatenate(points)


def errors_by_recording(clips: list[Clip], errors: dict[str, Any]) -> dict[str, np.ndarray]:
    """Joins the clips' errors, as `FullProtocol.errors` gives them."""
    rows: dict[str, list[Any]] = collections.defaultdict(list)
    for clip in clips:
        if clip.name in errors:
            rows[clip.recording] += errors[clip.name]
    return {recording: np.array(each) for recording, each in rows.items()}


def gaze_windows(scoring: Scoring) -> Windows:
    """Returns the windows that scoring runs the model on."""
    return [(span, scoring.tiles(span)) for span, _ in _spans(scoring)]


def _spans(scoring: Scoring) -> list[tuple[Clip, list[Clip]]]:
    """Stretches of video, each with the clips in it.

    Neighbouring clips of a whole video are joined, and its windows are counted from its start, so
    that they are those of `predict`.
    """
    index, how = scoring.data.index, scoring.model.config.preprocessing
    if not index.videos:
        return [(clip, [clip]) for clip in scoring.clips]
    tile, spans = how.frames * how.interval * index.fps, list[tuple[Clip, list[Clip]]]()
    for clip in sorted(scoring.clips, key=lambda clip: clip.first):
        video = index.video_of(clip)
        begins, ends = clip.first - video.first, clip.first + clip.length - video.first
        first = video.first + round(math.floor(begins / tile + 1e-6) * tile)
        stop = video.first + min(round((math.ceil(ends / tile) + 1) * tile), video.length)
        inside = [clip]
        if spans and first < (last := spans[-1][0]).first + last.length:
            first, stop = last.first, max(stop, last.first + last.length)
            inside = spans.pop()[1]
            inside.append(clip)
        spans.append((dataclasses.replace(clip, first=first, length=stop - first), inside))
    return spans


def _heatmaps(task: Task, outputs: Outputs, batch: Example) -> Any:
    return task.heatmaps(outputs)


def _score_frames(scoring: Scoring, prior: np.ndarray | None = None) -> ByClip:
    names = ["model"] if prior is None else ["model", "centre_prior"]
    paper, full = {who: GazeScores() for who in names}, {who: FullProtocol() for who in names}
    with hosts.together():
        spans = hosts.share(_spans(scoring))
        windows = [(span, scoring.tiles(span)) for span, _ in spans]
        answers = scoring.answers(windows, _heatmaps)
        for (span, predicted), (_, clips) in zip(answers, spans, strict=True):
            _score_span(scoring, span, clips, predicted, prior, paper, full)
    return {
        who: {
            "paper": hosts.union(paper[who].by_clip()),
            "full": hosts.union(full[who].overlaps.by_clip()),
            "errors": hosts.union(full[who].errors()),
        }
        for who in names
    }


def _score_span(
    scoring: Scoring,
    span: Clip,
    clips: list[Clip],
    predicted: Heatmaps,
    prior: Any,
    paper: dict[str, GazeScores],
    full: dict[str, FullProtocol],
) -> None:
    data, track, fps = scoring.data, scoring.data.gaze(span), scoring.data.index.fps
    view, scored = fixed_view(span.size, scoring.model.config.preprocessing), track.scored
    camera = data.index.video_of(span).camera
    if not camera and scoring.field_of_view is not None:
        camera = Camera.with_field_of_view(scoring.field_of_view, span.size)
    owners = np.full(span.length, "", object)
    for clip in clips:
        owners[clip.first - span.first :][: clip.length] = clip.name

    def with_first_windows_scored() -> Heatmaps:
        begun = {""}
        for window, maps in predicted:
            if (name := owners[window.frames[0]]) not in begun:
                begun.add(name)
                for frame, ours in zip(window.frames, maps, strict=True):
                    point = np.clip(view.from_frame(track.position[frame]), 0, 1)
                    for who, heatmap in zip(paper, (ours, prior), strict=False):
                        if scored[frame] and owners[frame]:
                            paper[who].add(heatmap, point, clip=name)
            yield window, maps

    counts = scored & track.in_frame & (owners != "")
    for frame, (_, ours) in enumerate(heatmap_per_frame(with_first_windows_scored())):
        for who, heatmap in zip(full, (ours, prior), strict=False) if counts[frame] else ():
            time = (span.first + frame) / fps
            full[who].add(owners[frame], time, heatmap, track.position[frame], view, camera)
