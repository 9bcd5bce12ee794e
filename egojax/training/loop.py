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

from egojax.data.pipeline import prefetched, require_shared_memory, training_batches
from egojax.errors import Preempted, UserError
from egojax.evaluation.gaze import choose_threshold
from egojax.inference.model import Model, load
from egojax.system import hosts
from egojax.system.buckets import PathLike, as_path
from egojax.system.devices import replicate
from egojax.system.preemption import watching_for_preemption
from egojax.tasks.spec import ModelSpec
from egojax.tasks.task import Batch
from egojax.training import run_folder
from egojax.training.config import ConfigLike, as_json, load_config
from egojax.training.logs import METRICS_FILE, VALIDATION_FILE, LogFolder, read_lines
from egojax.training.plan import Plan, make_plan
from egojax.training.progress import Progress
from egojax.training.starting import first_state, fitted_to_start, saved_state
from egojax.training.step import State, make_train_step
from egojax.training.validation import Validator
from egojax.weights.checkpoints import CheckpointWriter
from egojax.weights.storage import checkpoint_folder, checksum, find_model, read_spec, update_spec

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
        init: A model or a PyTorch file to take the first weights from.
    """
    with (
        watching_for_preemption() as preempted,
        hosts.explaining_device_errors(),
        contextlib.ExitStack() as stack,
    ):
        neighbours = hosts.on_this_machine()
        with hosts.together():
            run, start = as_path(workdir), as_path(init) if init else None
            config = fitted_to_start(load_config(config), run, start)
            plan = make_plan(config, data_dir)
            fingerprint = plan.dataset.fingerprint_for(plan.spec.preprocessing)
            description = run_folder.describe(as_json(config), fingerprint, start, plan.steps)
            block = neighbours * config.batch_size // jax.process_count()
            require_shared_memory(plan.augmenter, plan.clips[0], block, plan.workers)
        run_folder.require_agreement(description)
        resumed = None
        with hosts.together():
            if hosts.is_first():
                stack.enter_context(run_folder.claimed(run))
                resumed = run_folder.open_run(run, description, plan)
        run_folder.require_shared(run)
        resumed = hosts.gather(resumed)[0]
        if resumed == plan.steps and _is_finished(plan, run):
            _log.info("%s: already finished, at step %d", run, plan.steps)
            return load(run)

        with hosts.together():
            if resumed is None:
                spec, state = first_state(plan, start)
            else:
                _log.info("%s: resuming from step %d of %d", run, resumed, plan.steps)
                spec, state = saved_state(plan, run, resumed)
            logs = checkpoints = None
            if hosts.is_first():
                logs = stack.enter_context(contextlib.closing(LogFolder(run, resumed or 0)))
                checkpoints = stack.enter_context(contextlib.closing(CheckpointWriter(run)))
        if len(set(hosts.gather(checksum(state.variables)))) > 1:
            raise UserError("the hosts start from different weights; give each the same --init")
        trainer = _Trainer(plan, run, spec, replicate(state), logs, checkpoints)
        del state
        if resumed != plan.steps:
            trainer.take_steps(preempted)
        return trainer.finish()


def _is_finished(plan: Plan, run: Path) -> bool:
    """The last checkpoint is saved before it is validated and given its threshold."""
    validated = {line["step"] for line in read_lines(run / VALIDATION_FILE)}
    if plan.validation_clips and plan.steps not in validated:
        return False
    return not plan.task.draws_heatmaps or read_spec(find_model(run)).threshold is not None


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
        self._validator = Validator(self.plan.dataset, self.plan.validation_clips, self.logs)
        self._latest = Model(self.spec, {}, name=str(self.run))

    def take_steps(self, preempted: threading.Event) -> None:
        plan, config, first = self.plan, self.plan.config, int(self.state.step)
        train_step = make_train_step(
            plan.task, plan.optimizer, accumulation=config.accumulation, frozen=plan.frozen
        )
        batches = training_batches(
            plan.clips,
            plan.augmenter,
            config.seed,
            config.batch_size,
            first,
            jax.process_index(),
            jax.process_count(),
        )
        if self._validates_at(first):  # In case the run was stopped while it did.
            self._validator(first, self._model())
        with (
            prefetched(batches[: plan.steps - first], plan.workers) as loaded,
            contextlib.closing(Progress(first, plan.steps, config.batch_size)) as progress,
            contextlib.closing(self._profiling(progress.timing(loaded))) as timed,
        ):
            for step, batch in enumerate(timed, first + 1):
                batch["stop"] = np.full(len(batch["rgb"]), preempted.is_set())
                self.state, metrics = train_step(self.state, batch)
                progress.add(metrics)
                self._after_step(step, progress)

    def _after_step(self, step: int, progress: Progress) -> None:
        config, last = self.plan.config, step == self.plan.steps
        saving = step % config.checkpoint_every == 0 or self._validates_at(step)
        if saving or last or progress.stop or step % config.log_every == 0:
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
        if not (last or progress.stop or (saving and not progress.skipped_in_a_row)):
            return
        self._save(step, wait=last or progress.stop or self._validates_at(step))
        if progress.stop:
            raise Preempted(f"{self.run}: preempted, and saved at step {step}")
        if self._validates_at(step):
            self._validator(step, self._model())

    def finish(self) -> Model:
        plan, model = self.plan, self._model()
        if plan.validation_clips:
            self._validator(plan.steps, model)
        if plan.task.draws_heatmaps:
            # A trial of a few steps should not spend longer on its threshold than on training.
            most = min(plan.config.get("threshold_clips", 256), plan.steps * plan.config.batch_size)
            threshold = choose_threshold(model, plan.dataset, plan.clips, most)
            model.config = dataclasses.replace(self.spec, threshold=threshold)
            with hosts.together():
                if hosts.is_first():
                    update_spec(checkpoint_folder(self.run, plan.steps), model.config)
        return model

    def _validates_at(self, step: int) -> bool:
        every = self.plan.config.validation.every
        return bool(self.plan.validation_clips) and step > 0 and step % every == 0

    def _model(self) -> Model:
        self._latest.variables = jax.device_put(jax.tree.map(np.array, self.state.variables))
        return self._latest

    def _save(self, step: int, wait: bool) -> None:
        with hosts.together():
            if self.logs and self.checkpoints:
                self.logs.publish()
                trees = {"variables": self.state.variables, "optimizer": self.state.optimizer}
                self.checkpoints.save(step, self.spec, **trees)
                if wait:
                    self.checkpoints.wait()

    def _profiling(self, batches: Iterator[Batch]) -> Generator[Batch, None, None]:
        """Traces `profile_steps` steps, from the third, by when compiling is over."""
        count = self.plan.config.profile_steps
        if self.logs and count:
            yield from itertools.islice(batches, 2)
            with jax.profiler.trace(self.logs.local / "tensorboard"):
                yield from itertools.islice(batches, count)
                jax.block_until_ready(self.state)
        yield from batches
