"""Writing a run's checkpoints while it trains."""

from __future__ import annotations

from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from egojax.system import buckets
from egojax.system.files import discard, remove_leftovers
from egojax.tasks.spec import ModelSpec
from egojax.weights.storage import (
    CHECKPOINTS_FOLDER,
    SPEC_FILE,
    checkpoint_folder,
    save_model,
    saved_steps,
)


class CheckpointWriter:
    """Saves in the background. An old checkpoint goes only once its successor is whole."""

    def __init__(self, run: Path, kept: int = 3) -> None:
        self._run, self._kept = run, kept
        self._thread = ThreadPoolExecutor(1)
        self._saving: Future[None] | None = None
        folder = run / CHECKPOINTS_FOLDER
        if buckets.is_remote(run):
            begun = {name.split("/")[0] for name in buckets.objects(folder)}
            for name in filter(str.isdecimal, begun - set(map(str, saved_steps(run)))):
                buckets.delete(folder / name)
        else:
            remove_leftovers(folder)

    def save(self, step: int, spec: ModelSpec, **trees: Any) -> None:
        """The arrays must stay as they are until the save has ended."""
        self.wait()
        self._saving = self._thread.submit(self._write, step, spec, trees)

    def _write(self, step: int, spec: ModelSpec, trees: dict[str, Any]) -> None:
        save_model(checkpoint_folder(self._run, step), spec, **trees)
        others = [other for other in saved_steps(self._run) if other != step]
        for old in others[: max(len(others) + 1 - self._kept, 0)]:
            discard(checkpoint_folder(self._run, old), first=SPEC_FILE)

    def check(self) -> None:
        """Raises the error of a save that has failed."""
        if self._saving and self._saving.done():
            self.wait()

    def wait(self) -> None:
        saving, self._saving = self._saving, None
        if saving:
            saving.result()

    def close(self) -> None:
        with self._thread:
            self.wait()
