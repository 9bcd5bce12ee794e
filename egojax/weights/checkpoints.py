"""Writing a run's checkpoints while it trains. Orbax's manager commits and prunes them."""

from __future__ import annotations

from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import orbax.checkpoint as ocp

from egojax.system import buckets
from egojax.system.files import remove
from egojax.tasks.spec import ModelSpec
from egojax.weights import storage


class CheckpointWriter:
    """Saves in the background. An old checkpoint goes only once its successor is whole.

    The thread is ours, since Orbax's own would leave the checksums to the training loop.
    """

    def __init__(self, run: Path, kept: int = 3) -> None:
        self._run, self._folder = run, buckets.absolute(run) / storage.CHECKPOINTS_FOLDER
        self._thread = ThreadPoolExecutor(1)
        self._saving: Future[None] | None = None
        self._folder.mkdir(parents=True, exist_ok=True)
        for step in storage.saved_steps(run) if buckets.is_remote(run) else ():
            # Format 1 wrote no such file, and without it Orbax would delete the checkpoint.
            (storage.checkpoint_folder(run, step) / storage.COMMIT_FILE).write_text("")
        options = ocp.CheckpointManagerOptions(
            max_to_keep=kept,
            create=False,
            cleanup_tmp_directories=True,
            enable_async_checkpointing=False,
            multiprocessing_options=storage.this_host_alone(),
        )
        self._manager = ocp.CheckpointManager(self._folder, options=options)

    def save(self, step: int, spec: ModelSpec, **trees: Any) -> None:
        """The arrays must stay as they are until the save has ended."""
        self.wait()
        self._saving = self._thread.submit(self._write, step, spec, trees)

    def _write(self, step: int, spec: ModelSpec, trees: dict[str, Any]) -> None:
        folder = storage.checkpoint_folder(self._run, step)
        try:
            with storage.items_of(folder, spec, trees) as items:
                self._manager.save(step, args=items, force=True)
        finally:
            if not buckets.is_remote(folder):
                storage.blank_commit_files(folder)
                for draft in self._folder.glob(f"{step}.*"):  # Orbax keeps a failed save.
                    remove(draft)

    def check(self) -> None:
        """Raises the error of a save that has failed."""
        if self._saving and self._saving.done():
            self.wait()

    def wait(self) -> None:
        saving, self._saving = self._saving, None
        if saving:
            saving.result()

    def close(self) -> None:
        with self._thread, self._manager:
            self.wait()
