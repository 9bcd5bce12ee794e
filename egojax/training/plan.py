"""From a recipe and a dataset to all that a run needs, checked before anything is written."""

from __future__ import annotations

import dataclasses
import logging
import math
from collections.abc import Collection

import jax
import optax
from flax.traverse_util import flatten_dict

from egojax.data.dataset import Dataset
from egojax.data.examples import cut_into_windows, joined_clips
from egojax.data.index import VALIDATION, Clip
from egojax.data.mixing import Mixer
from egojax.data.pipeline import Augmenter, make_augmenter
from egojax.data.splitting import hold_out
from egojax.errors import UserError
from egojax.evaluation.evaluators import evaluators_for
from egojax.evaluation.gaze import scored_gaze
from egojax.evaluation.overlap import seen_clips
from egojax.models.composition import Composed
from egojax.system.buckets import PathLike
from egojax.system.devices import DEVICE_AXIS
from egojax.system.files import digest
from egojax.system.processes import usable_cores
from egojax.tasks.build import build
from egojax.tasks.spec import ModelSpec, Preprocessing, TrainingData
from egojax.tasks.task import Task
from egojax.training.optimizer import scaled_by_path
from egojax.training.recipe import Recipe, checking_config
from egojax.weights.patterns import factors_by_path, matching

_VALIDATIONS = 10
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Past:
    """The history of the weights that a run starts from, or of its own checkpoint if `resumed`."""

    history: tuple[TrainingData, ...] = ()
    resumed: bool = False

    def before_this_run(self, splits: int) -> tuple[TrainingData, ...]:
        """Returns it without the entries that a run adds, one for each split that it uses."""
        return self.history[:-splits] if self.resumed else self.history


@dataclasses.dataclass(frozen=True)
class Plan:
    """What a run will do.

    Attributes:
        clips: Those trained on: the split, less `validation_clips`.
        examples: What an epoch draws once each: `clips`, or the windows that they are cut into.
        validation_split: The one that `validation_clips` are from.
        metrics: The figures of validation whose mean chooses the best step, each with its sign.
        frozen: Paths of the variables that do not change.
        cached: Whether the encoder runs once, before training.
        workers: Loader processes on this host.
    """

    recipe: Recipe
    spec: ModelSpec
    task: Task
    dataset: Dataset
    clips: list[Clip]
    examples: list[Clip]
    validation_clips: list[Clip]
    validation_split: str
    metrics: dict[str, int]
    augmenter: Augmenter | Mixer
    steps: int
    optimizer: optax.GradientTransformation
    schedule: optax.Schedule
    frozen: set[str]
    cached: bool
    workers: int

    @property
    def uses_batch_statistics(self) -> bool:
        """If so, which clips share a micro-batch changes the weights."""
        paths = flatten_dict(self.task.variable_shapes(), sep="/").keys() - self.frozen
        return any(path.startswith("batch_stats/") for path in paths)

    def validates_at(self, step: int) -> bool:
        """Tells whether validation is due after this step, apart from that at the end."""
        every = self.recipe.validation.every or math.ceil(self.steps / _VALIDATIONS)
        return bool(self.validation_clips) and step > 0 and step % every == 0


def make_plan(
    recipe: Recipe, data_dir: PathLike, began_in_format_1: bool = False, past: Past | None = None
) -> Plan:
    """Returns the plan. A run that began in format 1 keeps the validation clips that it had."""
    spec, data = recipe.spec, recipe.data
    _require_even_batch(recipe)
    dataset = Dataset(data_dir, data.dataset)
    with checking_config():
        if build(spec).predicts_actions:
            spec = dataclasses.replace(spec, classes=dataset.actions(data.split))
        task = build(spec, recipe.dtype, DEVICE_AXIS, recipe.remat, **recipe.loss)
        augmenter = make_augmenter(dataset, spec.preprocessing, **recipe.augmentation)
        metrics = _metrics(task, recipe.validation.metric) if recipe.validation.share else {}
        paths = flatten_dict(task.variable_shapes(), sep="/").keys()
        _require_a_heatmap_a_frame(task)
    clips, held, held_from = _hold_out(
        dataset, recipe, began_in_format_1, past or Past(), task.predicts_actions
    )
    _warn_of_absent_actions(dataset, data.split, spec.classes, clips)
    whole = joined_clips(clips, dataset.index) if data.window_step else clips
    parts = {"training": whole, "validation": joined_clips(held, dataset.index)}
    _require_targets(dataset, spec.preprocessing, parts)
    _require_gaze(dataset, task)
    if held and task.draws_heatmaps:
        scored_gaze(dataset, held, spec.preprocessing)
    examples = clips
    if data.window_step:
        examples = cut_into_windows(whole, spec.preprocessing, dataset.index.fps, data.window_step)
    steps = recipe.steps or max(recipe.epochs * len(examples) // recipe.batch_size, 1)
    factors = factors_by_path(recipe.learning_rate_factors, paths)
    frozen = _frozen_paths(recipe.frozen, factors, paths)
    cached = (
        recipe.cache_features
        and isinstance(task.module, Composed)
        and all(path in frozen for path in paths if task.module.in_encoder(path))
        and isinstance(augmenter, Augmenter)
        and not augmenter.changes_pictures
    )
    if cached and not data.window_step:
        raise UserError("cache_features needs data.window_step, to say which windows to cache")
    return Plan(
        recipe,
        spec,
        task,
        dataset,
        clips,
        examples,
        held,
        held_from,
        metrics,
        augmenter,
        steps,
        scaled_by_path(recipe.optimizer.transformation(steps), factors),
        recipe.optimizer.schedule(steps),
        frozen,
        cached,
        0 if cached else _loader_workers(data.workers),
    )


def _require_even_batch(recipe: Recipe) -> None:
    batch, parts = recipe.batch_size, jax.device_count() * recipe.accumulation
    if batch % parts:
        sizes = [size for size in (batch // parts * parts, (batch // parts + 1) * parts) if size]
        micro = f" in {recipe.accumulation} micro-batches" if recipe.accumulation > 1 else ""
        raise UserError(
            f"batch_size is {batch}, which {jax.device_count()} devices cannot share equally"
            f"{micro}; use {' or '.join(map(str, sizes))}, with "
            f"--config.reference_batch_size={recipe.reference_batch_size or batch} to rescale "
            "the recipe to it"
        )


def _require_a_heatmap_a_frame(task: Task) -> None:
    if task.draws_heatmaps:
        maps, frames = task.output_shapes()["gaze_logits"].shape[1], task.preprocessing.frames
        if maps != frames:
            raise ValueError(
                f"the model gives {maps} heatmaps for {frames} frames; give one for each, and to "
                "predict later gaze set input.horizon"
            )


def _require_targets(dataset: Dataset, how: Preprocessing, parts: dict[str, list[Clip]]) -> None:
    ahead = how.frames_ahead(dataset.index.fps)
    if how.horizon and not ahead:
        raise UserError(f"{dataset.folder}: a horizon of {how.horizon:g} s is under half a frame")
    for part, clips in parts.items():
        if clips and max(clip.length for clip in clips) <= ahead:
            raise UserError(
                f"{dataset.folder}: no {part} clip is longer than the horizon of {how.horizon:g} "
                "s, so none has a target; lower input.horizon"
            )


def _require_gaze(dataset: Dataset, task: Task) -> None:
    uses_gaze = task.predicts_gaze or task.needs_recorded_gaze
    if uses_gaze and dataset.index.videos and not any(v.tracked for v in dataset.index.videos):
        raise UserError(
            f"{dataset.folder}: has no gaze, which this model learns from; add gaze files, or "
            "train vjepa_action_finetune with no gaze"
        )


def _warn_of_absent_actions(
    dataset: Dataset, split: str, classes: tuple[str, ...], clips: list[Clip]
) -> None:
    shown = {clip.labels.get("action") for clip in clips}
    if absent := [name for number, name in enumerate(classes) if number not in shown]:
        _log.warning(
            "%s: %s has no clip of %d action(s), such as %r, so the model cannot learn those",
            *(dataset.folder, split, len(absent), absent[0]),
        )


def _metrics(task: Task, chosen: str) -> dict[str, int]:
    each = [list(e.metrics.items()) for e in evaluators_for(task).values() if e.metrics]
    known = {name: sign for metrics in each for name, sign in metrics}
    if not known:
        raise ValueError("validation needs a task that draws heatmaps or predicts actions")
    if chosen and chosen not in known:
        raise ValueError(f"validation.metric is {chosen!r}; use one of {', '.join(known)}")
    return {chosen: known[chosen]} if chosen else dict(metrics[0] for metrics in each)


def _hold_out(
    dataset: Dataset, recipe: Recipe, began_in_format_1: bool, past: Past, actions: bool
) -> tuple[list[Clip], list[Clip], str]:
    split, share = recipe.data.split, recipe.validation.share
    clips = dataset.clips(split)
    if not share:
        return clips, [], split
    if (given := dataset.partner(split, VALIDATION)) and given != split:
        seen = _seen(past.before_this_run(2), dataset, given)
        if not (unseen := [c for c in dataset.clips(given) if c.name not in seen]):
            raise _nothing_unseen(dataset, given)
        return clips, unseen, given
    if began_in_format_1:
        held: list[Clip] = []
        for recording in sorted({clip.recording for clip in clips}, key=digest)[:-1]:
            if len(held) < share * len(clips):
                held += [clip for clip in clips if clip.recording == recording]
        names = {clip.recording for clip in held}
        return [clip for clip in clips if clip.recording not in names], held, split
    seen = _seen(past.before_this_run(1), dataset, split)
    recordings = {clip.recording for clip in clips if clip.name in seen}
    kept, held = hold_out(clips, share, dataset.index.fps, dataset.index, recordings)
    if actions and kept:  # An action that is only in validation could never be learnt.
        trained = {clip.labels["action"] for clip in kept}
        kept += [clip for clip in held if clip.labels["action"] not in trained]
        held = [clip for clip in held if clip.labels["action"] in trained]
    if seen and not held:
        raise _nothing_unseen(dataset, split)
    if not (kept and held):
        raise UserError(
            f"{dataset.folder}: {split} is too short to hold out validation footage; "
            "set --config.validation.share=0"
        )
    return kept, held, split


def _seen(history: tuple[TrainingData, ...], dataset: Dataset, split: str) -> set[str]:
    return {name for entry in history for name in seen_clips(entry, dataset.index, split)}


def _nothing_unseen(dataset: Dataset, split: str) -> UserError:
    return UserError(
        f"{dataset.folder}: the weights of --init were trained on every wearer or recording of "
        f"{split} that could be held out for validation; add others, or set "
        "--config.validation.share=0"
    )


def _frozen_paths(patterns: str, factors: dict[str, float], paths: Collection[str]) -> set[str]:
    """A weight that has a factor goes by that, so that part of a frozen encoder can be thawed."""
    frozen = matching(patterns, paths, "frozen") - factors.keys()
    frozen |= {path for path, factor in factors.items() if not factor}
    if all(path in frozen for path in paths if path.startswith("params/")):
        raise UserError(f"frozen: {patterns!r} leaves no parameter to train")
    return frozen


def _loader_workers(given: int) -> int:
    """Training on the CPU needs the cores itself; an accelerator needs them to feed it."""
    if given >= 0 or jax.default_backend() == "cpu":
        return max(given, 0)
    return min(usable_cores() - 1, 8 * jax.local_device_count())
