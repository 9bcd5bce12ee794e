"""Training's progress bar, `metrics.jsonl` and TensorBoard events."""

from __future__ import annotations

import json
import math
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tensorboardX import SummaryWriter
from tqdm import tqdm

from egojax.errors import UserError
from egojax.files import staged

METRICS_FILE = "metrics.jsonl"


class TrainingLog:
    """Takes each step's metrics while they are still on the device, and writes their means."""

    def __init__(self, run: Path, first_step: int, steps: int, batch_size: int) -> None:
        self._run, self._batch_size = run, batch_size
        _keep_up_to(run / METRICS_FILE, first_step)
        self._lines = (run / METRICS_FILE).open("a", encoding="utf-8")
        self._events = SummaryWriter(str(run.absolute() / "tensorboard"), purge_step=first_step + 1)
        self._progress = tqdm(total=steps, initial=first_step, desc="training", unit="step")
        self._progress.set_postfix_str("compiling")
        self._pending: list[dict[str, Any]] = []
        self._clock: tuple[int, float] | None = None

    def add(self, step: int, metrics: dict[str, Any]) -> None:
        self._pending.append(metrics)
        # Waiting for the step before keeps the bar honest and the device busy.
        jax.block_until_ready(self._pending[-2:][0])
        if self._clock is None:  # The first step holds the compilation.
            self._clock = step, time.perf_counter()
            self._progress.unpause()
            self._progress.set_postfix_str("")
        self._progress.update()

    def write(self, step: int, learning_rate: float) -> None:
        pending, self._pending = jax.device_get(self._pending), []
        line = {name: float(np.mean([metrics[name] for metrics in pending])) for name in pending[0]}
        if not all(map(math.isfinite, line.values())):
            raise UserError(
                f"{self._run}: the loss or its gradient stopped being finite by step {step}; "
                "earlier checkpoints are intact. Try a lower optimizer.learning_rate"
            )
        line["learning_rate"] = learning_rate
        shown = f"loss {line['loss']:.3f}"
        assert self._clock is not None
        (since, then), now = self._clock, time.perf_counter()
        if step > since:
            line["clips_per_second"] = (step - since) * self._batch_size / (now - then)
            shown += f", {line['clips_per_second']:.3g} clips/s"
        self._clock = step, now
        print(json.dumps({"step": step, **line}), file=self._lines, flush=True)
        for name, value in line.items():
            self._events.add_scalar(name, value, step)
        self._progress.set_postfix_str(shown)

    def close(self) -> None:
        self._progress.close()
        self._lines.close()
        self._events.close()


def _keep_up_to(path: Path, step: int) -> None:
    """Drops what was logged after the checkpoint, and a line that a kill cut short."""
    if path.exists():
        lines = path.read_text(encoding="utf-8").split("\n")[:-1]
        kept = [f"{line}\n" for line in lines if line.strip() and json.loads(line)["step"] <= step]
        with staged(path) as draft:
            draft.write_text("".join(kept), encoding="utf-8")
