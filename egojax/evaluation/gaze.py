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
from egojax.data.examples import Example, window_offsets, window_span
from egojax.data.index import Clip
from egojax.data.views import fixed_view
from egojax.errors import UserError
from egojax.evaluation.centre_prior import fit_centre_prior
from egojax.evaluation.distances import compared
from egojax.evaluation.gaze_metrics import GazeScores, paper_for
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
        fix = "lower the horizon" if spec.preprocessing.horizon else "check its gaze files"
        raise UserError(f"{data.folder}: {scoring.split} has no gaze to score; {fix}")
    ours, theirs = (errors_by_recording(scoring.clips, by_clip[who]["errors"]) for who in by_clip)
    distances = compared(ours, theirs)

    def protocols(who: str, at: float | None, distances: dict[str, Any]) -> dict[str, Any]:
        sums = by_clip[who]
        whose = paper_for(spec.preprocessing.horizon)
        paper = GazeScores(sums["paper"]).result(paper=whose) if sums["paper"] else None
        if paper and data.index.videos:  # The paper's 60 degrees are no camera of the user's.
            paper["angular_error"] = None
        return {"full": GazeScores(sums["full"]).result(at) | distances, "paper": paper}

    baseline = protocols("centre_prior", prior_threshold, distances.pop("centre_prior"))
    return protocols("model", threshold, distances) | {
        "horizon": spec.preprocessing.horizon,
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
    spans = [span for span, _ in _spans(scoring)]
    if scoring.model.task.is_live:
        return [(span, [Window([frame]) for frame in range(span.length)]) for span in spans]
    return [(span, scoring.tiles(span)) for span in spans]


def _spans(scoring: Scoring) -> list[tuple[Clip, list[Clip]]]:
    """Stretches of video, each with the clips in it.

    Neighbouring clips of a whole video are joined, and its windows are counted from its start, so
    that they are those of `predict`. A live model starts as early as its memory reaches.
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
        if scoring.model.task.is_live:
            reach = math.ceil(scoring.model.reach * index.fps)
            first, stop = max(clip.first - reach, video.first), clip.first + clip.length
        inside = [clip]
        last = spans[-1][0] if spans else None
        if last and video.first <= last.first and first <= last.first + last.length:
            first, stop = last.first, max(stop, last.first + last.length)
            inside = spans.pop()[1]
            inside.append(clip)
        spans.append((dataclasses.replace(clip, first=first, length=stop - first), inside))
    return spans


def _heatmaps(task: Task, outputs: Outputs, batch: Example) -> Any:
    return task.heatmaps(outputs)


def _score_frames(scoring: Scoring, prior: np.ndarray | None = None) -> ByClip:
    task, sums = scoring.model.task, _Sums(scoring, prior)
    # The paper's window is one of those that tile the clip, unless one of these holds.
    apart = task.is_live or task.preprocessing.horizon
    with hosts.together():
        spans = hosts.share(_spans(scoring))
        if task.is_live:
            each = scoring.live_heatmaps([span for span, _ in spans])
            for heatmaps, (span, clips) in zip(each, spans, strict=True):
                sums.add_frames(span, clips, heatmaps)
        else:
            answers = scoring.answers([(s, scoring.tiles(s)) for s, _ in spans], _heatmaps)
            for (span, tiles), (_, clips) in zip(answers, spans, strict=True):
                tiles = tiles if apart else sums.adding_first_windows(span, clips, tiles)
                sums.add_frames(span, clips, (maps for _, maps in heatmap_per_frame(tiles)))
        if apart and prior is not None and not scoring.data.index.videos:
            windows = [(clip, [_paper_window(scoring, clip)]) for clip, _ in spans]
            for clip, answer in scoring.answers(windows, _heatmaps):
                sums.add_window(clip, _owners(clip, [clip]), *next(answer))
    return sums.over_hosts()


def _paper_window(scoring: Scoring, clip: Clip) -> Window:
    """GLC's is a clip's first. That of CSTS has the clip's last frame as its last target."""
    how, fps = scoring.model.config.preprocessing, scoring.data.index.fps
    start = max(clip.length - window_span(how, fps), 0) if how.horizon else 0
    return Window(np.minimum(start + window_offsets(how, fps), clip.length - 1).tolist())


def _owners(span: Clip, clips: list[Clip]) -> np.ndarray:
    """For each frame, the name of its clip, or an empty one."""
    owners = np.full(span.length, "", object)
    for clip in clips:
        owners[clip.first - span.first :][: clip.length] = clip.name
    return owners


class _Sums:
    """The scores of the model, and of any prior, under both protocols."""

    def __init__(self, scoring: Scoring, prior: Any) -> None:
        self._scoring, self._prior, self._how = scoring, prior, scoring.model.config.preprocessing
        self._ahead = self._how.frames_ahead(scoring.data.index.fps)
        names = ["model"] if prior is None else ["model", "centre_prior"]
        self._paper = {who: GazeScores() for who in names}
        self._full = {who: FullProtocol() for who in names}

    def add_window(self, span: Clip, owners: np.ndarray, window: Window, maps: np.ndarray) -> None:
        targets = self._scoring.data.gaze(span).at(np.add(window.frames, self._ahead))
        points = np.clip(fixed_view(span.size, self._how).from_frame(targets.position), 0, 1)
        for i in np.flatnonzero(targets.scored & (owners[window.frames] != "")):
            for scores, heatmap in zip(self._paper.values(), (maps[i], self._prior), strict=False):
                scores.add(heatmap, points[i], clip=owners[window.frames[0]])

    def adding_first_windows(self, span: Clip, clips: list[Clip], tiles: Heatmaps) -> Heatmaps:
        begun, owners = {""}, _owners(span, clips)
        for window, maps in tiles:
            if (name := owners[window.frames[0]]) not in begun:
                begun.add(name)
                self.add_window(span, owners, window, maps)
            yield window, maps

    def add_frames(self, span: Clip, clips: list[Clip], heatmaps: Iterator[np.ndarray]) -> None:
        data, view = self._scoring.data, fixed_view(span.size, self._how)
        camera = data.index.video_of(span).camera
        if not camera and self._scoring.field_of_view is not None:
            camera = Camera.with_field_of_view(self._scoring.field_of_view, span.size)
        owners, later = _owners(span, clips), np.arange(span.length) + self._ahead
        targets, owned = data.gaze(span).at(later), owners != ""
        counts = targets.scored & targets.in_frame & owned & owned.take(later, mode="clip")
        for frame, ours in enumerate(heatmaps):
            time, gaze = (span.first + frame) / data.index.fps, targets.position[frame]
            for scores, heatmap in zip(self._full.values(), (ours, self._prior), strict=False):
                if counts[frame]:
                    scores.add(owners[frame], time, heatmap, gaze, view, camera)

    def over_hosts(self) -> ByClip:
        return {
            who: {
                "paper": hosts.union(self._paper[who].by_clip()),
                "full": hosts.union(full.overlaps.by_clip()),
                "errors": hosts.union(full.errors()),
            }
            for who, full in self._full.items()
        }
