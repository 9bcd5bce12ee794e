"""A run's folder: claiming it, and deciding whether a command continues the run that it holds."""

from __future__ import annotations

import contextlib
import json
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
from flax.traverse_util import flatten_dict

from egojax.errors import UserError
from egojax.system import buckets, hosts
from egojax.system.files import digest, file_digest, files_in, locked, read_json, write_json
from egojax.training.defaults import with_run_settings
from egojax.training.logs import VALIDATION_FILE
from egojax.training.plan import Plan
from egojax.weights import hub
from egojax.weights.finding import RUN_CONFIG, RUN_FORMAT, find_model, locate
from egojax.weights.storage import FORMAT as MODEL_FORMAT
from egojax.weights.storage import SPEC_FILE, require_savable, saved_steps

_LOCK_FILE = ".lock"
# These change no weight. The length of the run is checked apart.
HARMLESS = {
    *("log_every", "checkpoint_every", "validation.every", "profile_steps", "threshold_clips"),
    *("data.workers", "remat", "inherit", "validation.use_best", "format", "epochs", "steps"),
}


@contextlib.contextmanager
def claimed(run: Path) -> Iterator[Callable[[], None]]:
    """Keeps other jobs out, and yields a check that this one still holds the folder."""
    require_savable(run)
    names = files_in(run)
    if (run.is_file() or any(name[0] != "." for name in names)) and not _holds_a_run(run):
        raise UserError(f"{run}: holds other files and no egojax run; choose another --workdir")
    if buckets.is_remote(run):
        with buckets.claimed(run) as check:
            yield check
        return
    run.mkdir(parents=True, exist_ok=True)
    with locked(run / _LOCK_FILE, run):
        yield lambda: None


def _holds_a_run(run: Path) -> bool:
    """Other tools write a `config.json` too."""
    try:
        return "dataset_fingerprint" in json.loads((run / RUN_CONFIG).read_bytes())["run"]
    except (OSError, ValueError, LookupError, TypeError):
        return False


def require_shared(run: Path) -> None:
    """Host 0 writes the checkpoints, and every host must be able to resume from them."""
    if jax.process_count() == 1:
        return
    token = run / hosts.gather(f".seen-{secrets.token_hex(8)}")[0]
    with hosts.together():
        if hosts.is_first():
            token.write_text("Shows that every host sees this folder.\n")
    if not buckets.is_remote(run):
        list(run.parent.glob("*"))  # Makes NFS forget that the folder was missing a moment ago.
    blind = [str(host) for host, sees in enumerate(hosts.gather(token.exists())) if not sees]
    if hosts.is_first():
        token.unlink()
    if blind:
        raise UserError(
            f"{run}: host {', '.join(blind)} cannot see what host 0 writes there; "
            "put --workdir on a shared file system, or in a bucket"
        )


def began_in_format_1(run: Path) -> bool:
    """Tells whether the folder holds the checkpoints of a run that format 1 describes."""
    if not (saved_steps(run) and _holds_a_run(run)):
        return False
    return read_json(run / RUN_CONFIG, RUN_FORMAT)["format"] == 1


def describe(plan: Plan, init: buckets.PathLike | None) -> dict[str, Any]:
    """Returns `config.json`'s contents: the config, and beside it what else decides the weights."""
    start = init and str(init if hub.is_on_hub(init) else buckets.absolute(buckets.as_path(init)))
    fingerprint = plan.dataset.fingerprint_for(plan.spec.preprocessing)
    run = {"dataset_fingerprint": fingerprint, "init": start, "steps": plan.steps}
    run["init_weights"] = init and _weights_digest(init)
    return {"format": RUN_FORMAT, **plan.recipe.as_given, "run": run}


def _weights_digest(init: buckets.PathLike) -> str | None:
    """Returns None if they are gone, since a run that has begun no longer needs them."""
    with contextlib.suppress(UserError):
        if not (path := locate(init)).is_file():
            path = find_model(path)
            if not hub.has_hub_layout(path):
                return digest(read_json(path / SPEC_FILE, MODEL_FORMAT)["checksums"]["variables"])
            path /= hub.WEIGHTS_FILE
        return None if buckets.is_remote(path) else file_digest(path)[:16]
    return None


def _differences(first: dict[str, Any], second: dict[str, Any], ignored: set[str]) -> str:
    before, now = (flatten_dict(fields, sep=".") for fields in (first, second))
    return "; ".join(
        f"{name} was {before.get(name)!r}, not {now.get(name)!r}"
        for name in sorted((before.keys() | now.keys()) - ignored)
        if before.get(name) != now.get(name)
    )


def require_agreement(description: dict[str, Any]) -> None:
    first, *others = hosts.gather(description)
    for host, other in enumerate(others, 1):
        if changes := _differences(first, other, {"data.workers", "run.init", "run.init_weights"}):
            raise UserError(f"host {host} differs from host 0, where {changes}; start them alike")


def open_run(run: Path, description: dict[str, Any], plan: Plan) -> int | None:
    """Records the description, and returns the latest checkpoint's step. Refuses another run."""
    step = max(saved_steps(run), default=None)
    if step is not None or (run / VALIDATION_FILE).exists():
        saved = with_run_settings(read_json(run / RUN_CONFIG, RUN_FORMAT))
        description["run"]["init"] = description["run"]["init"] or saved["run"]["init"]
        then, now = (each["run"].get("init_weights") for each in (saved, description))
        if then and now and then != now and description["run"]["init"] == saved["run"]["init"]:
            raise UserError(
                f"{run}: holds another run, as the weights of --init {saved['run']['init']} have "
                "changed since it began; leave out --init to resume it, or choose another --workdir"
            )
        description["run"]["init_weights"] = then
        if step is not None:  # Its format also says how its validation clips were chosen.
            description["format"] = saved["format"]
        ignored = set(HARMLESS)
        if saved["accumulation"] != description["accumulation"] and not plan.uses_batch_statistics:
            ignored.add("accumulation")
        if description["run"]["steps"] > saved["run"]["steps"]:
            ignored.add("run.steps")
        if changes := _differences(saved, description, ignored):
            raise UserError(
                f"{run}: holds another run ({changes}); "
                "repeat its settings to resume it, or choose another --workdir"
            )
    if step != description["run"]["steps"]:
        write_json(run / RUN_CONFIG, description)
    return step
