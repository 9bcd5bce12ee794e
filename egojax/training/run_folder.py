"""A run's folder: claiming it, and deciding whether a command continues the run that it holds."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from flax.traverse_util import flatten_dict

from egojax.errors import UserError
from egojax.files import locked, read_json, write_json
from egojax.weights.storage import latest_step, require_savable

FORMAT = 1
CONFIG_FILE = "config.json"
_LOCK_FILE = ".lock"
# These change no weight. The length of the run is checked apart.
_MAY_CHANGE = {
    "log_every",
    "checkpoint_every",
    "data.workers",
    "threshold_clips",
    "epochs",
    "steps",
}


@contextlib.contextmanager
def claimed(run: Path) -> Iterator[None]:
    require_savable(run)
    in_use = run.is_file() or any(run.glob("[!.]*"))
    if in_use and not _holds_a_run(run):
        raise UserError(f"{run}: holds other files and no egojax run; choose another --workdir")
    run.mkdir(parents=True, exist_ok=True)
    with locked(run / _LOCK_FILE, run):
        yield


def _holds_a_run(run: Path) -> bool:
    """Other tools write a `config.json` too."""
    try:
        return "dataset_fingerprint" in json.loads((run / CONFIG_FILE).read_bytes())["run"]
    except (OSError, ValueError, LookupError, TypeError):
        return False


def describe(
    config: dict[str, Any], fingerprint: str, init: Path | None, steps: int
) -> dict[str, Any]:
    """The contents of `config.json`: the config, and beside it what else decides the weights."""
    run = {"dataset_fingerprint": fingerprint, "init": init and str(init.resolve()), "steps": steps}
    return {"format": FORMAT, **config, "run": run}


def step_to_resume(run: Path, description: dict[str, Any]) -> int | None:
    """The latest checkpoint's step, or None. Refuses a folder that holds a different run."""
    step = latest_step(run)
    if step is None:
        return None
    saved = read_json(run / CONFIG_FILE, FORMAT)
    description["run"]["init"] = description["run"]["init"] or saved["run"]["init"]
    before, now = (flatten_dict(fields, sep=".") for fields in (saved, description))
    may_change = _MAY_CHANGE | ({"run.steps"} if now["run.steps"] > before["run.steps"] else set())
    changes = [
        f"{name} was {before.get(name)!r}, not {now.get(name)!r}"
        for name in sorted((before.keys() | now.keys()) - may_change)
        if before.get(name) != now.get(name)
    ]
    if changes:
        raise UserError(
            f"{run}: holds another run ({'; '.join(changes)}); "
            "repeat its settings to resume it, or choose another --workdir"
        )
    return step


def record(run: Path, description: dict[str, Any]) -> None:
    write_json(run / CONFIG_FILE, description)
