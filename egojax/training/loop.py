"""`egojax.train`."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import logging
import threading
from collections.abc import Generator, Iterator
from pathlib import Path

import jax
import numpy as np

from egojax.data.examples import window_offsets
from egojax.data.features import FeatureCache
from egojax.data.pipeline import Sampler, prefetched, require_shared_memory, training_batches
from egojax.errors import Preempted, UserError
from egojax.evaluation.evaluators import evaluators_for
from egojax.evaluation.gaze import choose_threshold
from egojax.evaluation.passes import Scoring
from egojax.inference.model import Model, load
from egojax.system import hosts
from egojax.system.buckets import PathLike, as_path
from egojax.system.devices import replicate
from egojax.system.preemption import watching_for_preemption
from egojax.tasks.build import build
from egojax.tasks.spec import ModelSpec
from egojax.tasks.task import Batch, Variables
from egojax.training import run_folder
from egojax.training.config import ConfigLike, load_config
from egojax.training.logs import METRICS_FILE, VALIDATION_FILE, LogFolder, read_lines
from egojax.training.plan import Plan, make_plan
from egojax.training.progress import Progress
from egojax.training.recipe import resolve
from egojax.training.starting import first_state, fitted_to_weights, past_of, saved_state
from egojax.training.step import State, make_train_step
from egojax.training.validation import Validator
from egojax.weights.checkpoints import CheckpointWriter
from egojax.weights.patterns import merged, split
from egojax.weights.storage import (
    checkpoint_folder,
    checksum,
    read_spec,
    saved_steps,
    update_spec,
)

_log = logging.getLogger(__name__)
_MOST_SKIPPED = 5


def train(
    config: ConfigLike, *, data_dir: PathLike, workdir: PathLike, init: PathLike | None = None
) -> Model:
    """Trains on all devices, of all hosts after `join_cluster`. The same call again resumes.

    On SIGTERM it saves, and raises `Preempted`.

    Args:
        config: A bundled name, a path, or what `load_config` returned.
        data_dir: Where `egojax prepare` put the dataset.
        workdir: The run's folder.
        init: A model, a PyTorch file or `hf://ORG/NAME` to take the first weights from, in place
            of the config's `pretrained`.

    Returns:
        The model that the run's folder stands for: its last step, or its best.
    """
    with (
        watching_for_preemption() as preempted,
        hosts.explaining_device_errors(),
        contextlib.ExitStack() as stack,
    ):
        neighbours = hosts.on_this_machine()
        with hosts.together():
            run, config = as_path(workdir), load_config(config)
            start = init or config.pretrained or None
            recipe = resolve(fitted_to_weights(config, run if saved_steps(run) else start))
            past = past_of(recipe, run, start)
            plan = make_plan(recipe, data_dir, run_folder.began_in_format_1(run), past)
            description = run_folder.describe(plan, init)
            block = neighbours * recipe.batch_size // jax.process_count()
            require_shared_memory(plan.augmenter, plan.clips[0], block, plan.workers)
            # Weights that do not fit are found before the folder is made.
            fresh = None if saved_steps(run) else first_state(plan, start)
        run_folder.require_agreement(description)
        resumed, check_claim = None, lambda: None
        with hosts.together():
            if hosts.is_first():
                check_claim = stack.enter_context(run_folder.claimed(run))
                resumed = run_folder.open_run(run, description, plan)
        run_folder.require_shared(run)
        resumed = hosts.gather(resumed)[0]
        if resumed == plan.steps and _is_finished(plan, run):
            _log.info("%s: already finished, at step %d", run, plan.steps)
            return load(run)

        with hosts.together():
            if resumed is None:
                spec, state = fresh or first_state(plan, start)
            else:
                _log.info("%s: resuming from step %d of %d", run, resumed, plan.steps)
                spec, state = saved_state(plan, run, resumed)
            logs = checkpoints = None
            if hosts.is_first():
                logs = stack.enter_context(
                    contextlib.closing(LogFolder(run, resumed or 0, check_claim))
                )
                checkpoints = stack.enter_context(contextlib.closing(CheckpointWriter(run)))
        if len(set(hosts.gather(checksum(state.variables)))) > 1:
            raise UserError("the hosts start from different weights; give each the same --init")
        trainer = _Trainer(plan, run, spec, state, logs, checkpoints)
        del state, fresh
        if plan.cached:
            with hosts.together():
                trainer.cache_features()
        if resumed != plan.steps:
            trainer.take_steps(preempted)
        return trainer.finish()


def _is_finished(plan: Plan, run: Path) -> bool:
    """The last checkpoint is saved before it is validated and given its threshold."""
    validated = {line["step"] for line in read_lines(run / VALIDATION_FILE)}
    if plan.validation_clips and plan.steps not in validated:
        return False
    last = checkpoint_folder(run, plan.steps)
    return not plan.task.draws_heatmaps or read_spec(last).threshold is not None


@dataclasses.dataclass
class _Trainer:
    """Only host 0 has `logs` and `checkpoints`. All hosts take every other decision alike."""

    plan: Plan
    run: Path
    spec: ModelSpec
    state: State
    logs: LogFolder | None
    checkpoints: CheckpointWriter | None

    def __post_init__(self) -> None:
        # A cached encoder stays out of the steps, so that its weights are never copied for them.
        paths = self.plan.frozen if self.plan.cached else ()
        idle = {path for path in paths if self.plan.task.module.in_encoder(path)}
        encoder, others = split(self.state.variables, idle)
        self._encoder = jax.device_put(encoder)
        self.state = replicate(self.state._replace(variables=others))
        self._validator = Validator(self.plan.metrics, self.logs)
        self._latest = Model(self.spec, {}, name=str(self.run))
        self._sampler: Sampler = self.plan.augmenter
        self._cache: FeatureCache | None = None

    def cache_features(self) -> None:
        plan, scoring = self.plan, self._scoring()
        offsets = window_offsets(plan.spec.preprocessing, plan.dataset.index.fps)
        windows = [(clip, offsets) for clip in plan.examples]
        for evaluator in evaluators_for(plan.task).values():
            for clip, each in evaluator.windows(scoring):
                windows += [(clip, np.array(window.frames)) for window in each]
        task = build(plan.spec, plan.recipe.dtype)
        self._cache = cache = FeatureCache(task, scoring.model.variables, plan.dataset)
        cache.fill(windows)
        self._sampler = lambda clip, rng: cache(clip, offsets)

    def take_steps(self, preempted: threading.Event) -> None:
        plan, recipe, first = self.plan, self.plan.recipe, int(self.state.step)
        train_step = make_train_step(
            plan.task, plan.optimizer, accumulation=recipe.accumulation, frozen=plan.frozen
        )
        batches = training_batches(
            plan.examples,
            self._sampler,
            recipe.seed,
            recipe.batch_size,
            first,
            jax.process_index(),
            jax.process_count(),
        )
        if self.plan.validates_at(first):  # In case the run was stopped while it did.
            self._validator(first, self._scoring())
        with (
            prefetched(batches[: plan.steps - first], plan.workers) as loaded,
            contextlib.closing(Progress(first, plan.steps, recipe.batch_size)) as progress,
            contextlib.closing(self._profiling(progress.timing(loaded))) as timed,
        ):
            for step, batch in enumerate(timed, first + 1):
                batch["stop"] = np.full(len(batch["action"]), preempted.is_set())
                self.state, metrics = train_step(self.state, batch)
                progress.add(metrics)
                self._after_step(step, progress)

    def _after_step(self, step: int, progress: Progress) -> None:
        recipe, last = self.plan.recipe, step == self.plan.steps
        validating = self.plan.validates_at(step)
        # On cached features, taking the steps again costs less than saving the encoder. The first
        # validation still saves, since a run with a best model must be one that can resume.
        cheap = self.plan.cached and self._validator.lines
        saving = step % recipe.checkpoint_every == 0 or (validating and not cheap)
        if saving or validating or last or progress.stop or step % recipe.log_every == 0:
            line = {"step": step, **progress.line()}
            if self.logs:
                line["learning_rate"] = float(self.plan.schedule(step - 1))
                self.logs.append(METRICS_FILE, line)
        if self.checkpoints:
            self.checkpoints.check()
        if (skipped := progress.skipped_in_a_row) >= min(_MOST_SKIPPED, self.plan.steps):
            raise UserError(
                f"{self.run}: the loss or its gradient was not finite in {skipped} steps in a "
                "row, which were skipped. Try a lower optimizer.learning_rate"
            )
        # While steps fail, a checkpoint could only push out one from before the trouble.
        if progress.skipped_in_a_row and not (last or progress.stop):
            return
        if saving or last or progress.stop:
            self._save(step, wait=last or progress.stop or validating)
        if progress.stop:
            raise Preempted(f"{self.run}: preempted, and saved at step {step}")
        if validating:
            self._validator(step, self._scoring())

    def finish(self) -> Model:
        plan, scoring = self.plan, self._scoring()
        if plan.validation_clips:
            self._validator(plan.steps, scoring)
        if plan.task.draws_heatmaps:
            # A trial of a few steps should not spend longer on its threshold than on training.
            most = min(plan.recipe.threshold_clips, plan.steps * plan.recipe.batch_size)
            if plan.validation_clips:
                threshold = choose_threshold(scoring, len(scoring.clips))
            else:
                training = dataclasses.replace(scoring, clips=plan.clips, cache=None)
                threshold = choose_threshold(training, most)
            scoring.model.config = dataclasses.replace(self.spec, threshold=threshold)
        with hosts.together():
            if hosts.is_first() and plan.task.draws_heatmaps:
                update_spec(checkpoint_folder(self.run, plan.steps), scoring.model.config)
        if plan.validation_clips and hosts.is_first():
            _log.info("%s: %s", self.run, self._validator.summary())
        return load(self.run) if plan.recipe.validation.use_best else scoring.model

    def _copied(self) -> Variables:
        """The latest weights, as a copy, since the next step reuses their buffers."""
        return merged(self._encoder, jax.tree.map(np.array, self.state.variables))

    def _scoring(self) -> Scoring:
        """The latest weights, with the validation clips."""
        plan, model = self.plan, self._latest
        model.variables = self._copied()
        where = plan.dataset, plan.validation_split, plan.validation_clips
        return Scoring(model, *where, cache=self._cache, label="" if self._cache else "validating")

    def _save(self, step: int, wait: bool) -> None:
        with hosts.together():
            if self.logs and self.checkpoints:
                self.logs.publish()
                self.checkpoints.wait()  # So that the last save's copy is gone before this one.
                variables, optimizer = self._copied(), jax.tree.map(np.array, self.state.optimizer)
                self.checkpoints.save(step, self.spec, variables=variables, optimizer=optimizer)
                if wait:
                    self.checkpoints.wait()

    def _profiling(self, batches: Iterator[Batch]) -> Generator[Batch, None, None]:
        """Traces `profile_steps` steps, from the third, by when compiling is over."""
        count = self.plan.recipe.profile_steps
        if self.logs and count:
            yield from itertools.islice(batches, 2)
            with jax.profiler.trace(self.logs.local / "tensorboard"):
                yield from itertools.islice(batches, count)
                jax.block_until_ready(self.state)
        yield from batches
